#include "import/sizes.h"

#include "arith/rewrite.h"

namespace ferrule::import {
namespace {

using arith::Op;

bool is_small(const ir::TensorInfo& info) {
  return ir::to_ints(info.shape) && info.count()->value <= ir::Builder::small_count;
}

/// Evaluates the formulas behind a small tensor, with a new unknown for each element that is plain data.
class Tracer {
 public:
  explicit Tracer(ir::Builder& builder) : builder_(builder) {}

  Dims elements(const ir::Expr& atom) {
    auto known = traced_.find(atom);
    if (known != traced_.end()) return known->second;
    std::optional<Dims> found = builder_.contents(atom);
    if (!found) found = evaluate(atom);
    ir::TensorInfo info = info_of(atom);
    return traced_[atom] = found ? *found : map(iota(0, info.count()->value), [&](int64_t) {
             return cast(info.dtype, unknown() - unknown());
           });
  }

  bool depends_on_data(const Dim& element) const {
    return std::ranges::any_of(find_all(element, Op::Var),
                               [this](const Dim& v) { return unknowns_.contains(v); });
  }

 private:
  Dim unknown() { return *unknowns_.insert(arith::size_var("data")).first; }

  std::optional<Dims> evaluate(const ir::Expr& atom) {
    const ir::OpCall* call = builder_.definition(atom);
    ir::TensorInfo info = info_of(atom);
    if (call == nullptr || !call->op->compute || is_float(info.dtype) || --fuel_ < 0 ||
        !std::ranges::all_of(call->args, is_small, ir::info_of))
      return std::nullopt;
    te::Tensors operands = map(call->args, [this](const ir::Expr& arg) {
      return te::literal(info_of(arg).dtype, info_of(arg).shape, elements(arg));
    });
    return te::evaluate(call->op->compute(call->attrs, operands, info.shape));
  }

  ir::Builder& builder_;
  std::unordered_map<ir::Expr, Dims> traced_;
  std::unordered_set<Dim> unknowns_;
  int fuel_ = 40;
};

}  // namespace

Dim as_index(const Dim& e) {
  constexpr std::array exact = {Op::Add, Op::Sub, Op::Mul, Op::Neg, Op::FloorDiv, Op::FloorMod, Op::Min,
                                Op::Max, Op::Eq,  Op::Lt,  Op::Le,  Op::Select,   Op::If};
  // Narrower types do wrap, and unsigned ones are meant to.
  auto is_wide = [](const Dim& x) { return x->dtype == DType::I32 || x->dtype == DType::I64; };
  auto is_plain = [&](const Dim& x) { return is_wide(x) || x->dtype == DType::Bool; };
  std::unordered_map<Dim, Dim> done;
  std::function<Dim(const Dim&)> restate = [&](const Dim& x) {
    if (auto known = done.find(x); known != done.end()) return known->second;
    Dim result = is_integer(x->dtype) ? cast(DType::I64, x) : x;
    if (x->op == Op::Cast && is_wide(x) && is_plain(x->args[0])) {
      result = cast(DType::I64, restate(x->args[0]));
    } else if (is_plain(x) && std::ranges::all_of(x->args, is_plain) &&
               (contains(exact, x->op) ||
                (x->dtype == DType::Bool && x->op >= Op::Not && x->op <= Op::Xor))) {
      result = apply(x->op, map(x->args, restate));
    }
    return done[x] = result;
  };
  return restate(e);
}

std::optional<Dims> known_elements(const Value& x) {
  ir::Builder& builder = x.builder();
  if (std::optional<Dims> all = builder.contents(builder.compute_now(x.atom()), /*most=*/1 << 16))
    return map(*all, as_index);
  if (!is_small(info_of(x.atom()))) return std::nullopt;
  Tracer tracer(builder);
  return map(map(tracer.elements(x.atom()), as_index),
             [&](const Dim& element) { return tracer.depends_on_data(element) ? Dim() : element; });
}

std::optional<Dims> all_elements(const Value& x) {
  std::optional<Dims> elements = known_elements(x);
  return elements && std::ranges::all_of(*elements, &Dim::defined) ? elements : std::nullopt;
}

Dims read_integers(const Value& x, Sign sign) {
  std::optional<Dims> elements = known_elements(x);
  if (!elements || !is_integer(x.dtype())) {
    throw Error(is_integer(x.dtype()) ? ErrorKind::Unsupported : ErrorKind::Type,
                "a fixed number of integers is needed, not {}", info_of(x.atom()));
  }
  for (int64_t i = 0; i < std::ssize(*elements); ++i) {
    if ((*elements)[i].defined()) continue;
    Value one = cast(DType::I64, slice_axis(reshape(x, {x.count()}), 0, i, 1));
    if (sign == Sign::NonNegative) {
      (*elements)[i] = x.builder().read_sizes(one.atom())[0];
      continue;
    }
    // A size cannot be negative, so this takes two. No axis is anywhere near as long as the limit.
    constexpr double limit = 0x1p40;
    one = clamp(one, one.scalar(-limit), one.scalar(limit));
    Dims parts = x.builder().read_sizes(maximum(concatenate({one, -one}, 0), 0).atom());
    (*elements)[i] = parts[0] - parts[1];
  }
  return *elements;
}

void require_all(const Value& condition, const std::string& message) {
  Value all = reshape(reduce("min", condition, iota(0, condition.rank())), {});
  condition.builder().require(read_integers(cast(DType::I64, all), Sign::NonNegative)[0] > 0, message);
}

}  // namespace ferrule::import
