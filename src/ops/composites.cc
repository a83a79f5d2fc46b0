// Everyday operators that are a few others put together.

#include "ops/compose.h"
#include "ops/order.h"

namespace ferrule::ops {
namespace {

/// For one without attributes. If it is element-wise, numbers among its operands adapt as usual.
void define_composite(std::string name, size_t operands, Fusion fusion, Value (*formula)(const Values&)) {
  ir::OpDef def{std::move(name), operands, operands, fusion};
  def.expand = [formula](const ir::Attrs&, ir::Builder& b, const ir::Exprs& atoms) -> ir::Exprs {
    return {formula(map(atoms, [&](const ir::Expr& atom) { return Value(b, atom); })).atom()};
  };
  register_op(std::move(def));
}

Value sigmoid_of(const Value& input) {
  if (!is_float(input.dtype()))
    throw Error(ErrorKind::Type, "the operand must be a float, not {}", input.dtype());
  return cast(input.dtype(), 1 / (1 + call("exp", {-cast(accumulator_of(input.dtype()), input)})));
}

[[maybe_unused]] const bool composites_defined = [] {
  constexpr Fusion elementwise = Fusion::Elementwise;
  define_composite("gt", 2, elementwise, [](const Values& x) { return x[1] < x[0]; });
  define_composite("ge", 2, elementwise, [](const Values& x) { return x[1] <= x[0]; });
  define_composite("ne", 2, elementwise, [](const Values& x) { return call("not", {equal(x[0], x[1])}); });
  define_composite("relu", 1, elementwise, [](const Values& x) { return maximum(x[0], 0); });
  define_composite("sigmoid", 1, elementwise, [](const Values& x) { return sigmoid_of(x[0]); });
  define_composite("shape_of", 1, Fusion::Opaque, [](const Values& x) { return shape_of(x[0]); });
  define_composite("nonzero", 1, Fusion::Opaque, [](const Values& x) { return nonzero(x[0]); });
  return true;
}();

}  // namespace
}  // namespace ferrule::ops
