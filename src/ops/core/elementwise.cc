#include "ops/core/elementwise.h"

namespace ferrule::ops {
namespace {

using arith::Op;

struct Domain {
  bool (*holds)(DType);
  const char* description;
};
constexpr Domain anything{[](DType) { return true; }, "anything"};
constexpr Domain numbers{[](DType t) { return t != DType::Bool; }, "a number"};
constexpr Domain floats{is_float, "a float"};
constexpr Domain integers{is_integer, "an integer"};
constexpr Domain bits{[](DType t) { return !is_float(t); }, "an integer or bool"};

void define_elementwise(std::string name, Op op, size_t operands, Domain domain) {
  ir::OpDef def{std::move(name), operands, operands, Fusion::Elementwise};
  def.infer = [=](const ir::Attrs&, TypeContext& ctx) {
    if (op == Op::Select) ctx.require_dtype(ctx[0].dtype == DType::Bool, 0, "bool");
    DType dtype = ctx.common_dtype(op == Op::Select ? 1 : 0);
    ctx.require_dtype(domain.holds(dtype), 0, domain.description);
    Exprs shape;
    for (const TensorInfo& operand : ctx.operands()) shape = ctx.broadcast(shape, operand.shape);
    return TensorInfo{op >= Op::Eq && op <= Op::Le ? DType::Bool : dtype, shape};
  };
  def.compute = [=](const ir::Attrs&, const Tensors& x, const Exprs& result) {
    return te::compute(result, [&](const Index& i) {
      return apply(op, map(x, [&](const Tensor& operand) { return operand.broadcast(i, result); }));
    });
  };
  register_op(std::move(def));
}

void define_elementwise(Domain domain, size_t operands, std::initializer_list<Op> ops) {
  for (Op op : ops) define_elementwise(std::string(name_of(op)), op, operands, domain);
}

[[maybe_unused]] const bool elementwise_defined = [] {
  define_elementwise(numbers, 1, {Op::Neg, Op::Abs});
  define_elementwise(numbers, 2, {Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Rem});
  define_elementwise(anything, 2, {Op::Eq, Op::Lt, Op::Le});
  define_elementwise("minimum", Op::Min, 2, anything);
  define_elementwise("maximum", Op::Max, 2, anything);
  define_elementwise(integers, 2, {Op::FloorDiv, Op::FloorMod, Op::Shl, Op::Shr});
  define_elementwise(bits, 1, {Op::Not});
  define_elementwise(bits, 2, {Op::And, Op::Or, Op::Xor});
  define_elementwise(floats, 1, {Op::Sqrt, Op::Floor, Op::Ceil,  Op::Round, Op::Exp,   Op::Log,   Op::Tanh,
                                 Op::Erf,  Op::Sin,   Op::Cos,   Op::Tan,   Op::Asin,  Op::Acos,  Op::Atan,
                                 Op::Sinh, Op::Cosh,  Op::Asinh, Op::Acosh, Op::Atanh, Op::Log1p, Op::Expm1});
  define_elementwise(floats, 1, {Op::Erfc, Op::Lgamma});
  define_elementwise(floats, 2, {Op::Pow, Op::Atan2});
  define_elementwise("where", Op::Select, 3, anything);
  return true;
}();

}  // namespace

TensorInfo Cast::infer(TypeContext& ctx) const {
  if (to == DType::Unknown) throw ctx.error("the dtype to cast to is missing");
  return {to, ctx[0].shape};
}

Tensor Cast::compute(const Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](const Index& i) { return cast(to, x[0](i)); });
}

TensorInfo Bitcast::infer(TypeContext& ctx) const {
  if (to == DType::Unknown || to == DType::Bool) throw ctx.error("the dtype to cast to must be a number");
  ctx.require_dtype(byte_size(ctx[0].dtype) == byte_size(to), 0, "as wide as " + to_string(to));
  return {to, ctx[0].shape};
}

Tensor Bitcast::compute(const Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](const Index& i) {
    return bitcast(to, x[0].dtype() == DType::Bool ? cast(DType::U8, x[0](i)) : x[0](i));
  });
}

FERRULE_OP(Cast, 1, 1);
FERRULE_OP(Declare, 1, 1);
FERRULE_OP(Bitcast, 1, 1);

}  // namespace ferrule::ops
