// Everyday operators that are a few others put together.

#include <bit>
#include <cmath>
#include <numbers>

#include "ops/einsum.h"
#include "ops/formulas.h"
#include "ops/linear_algebra.h"

namespace ferrule::ops {
namespace {

using ir::Fusion;

/// For one without attributes. If it is element-wise, numbers among its operands adapt as usual.
void define_composite(std::string name, size_t operands, Fusion fusion, Value (*formula)(const Values&)) {
  ir::OpDef def{std::move(name), operands, operands, fusion};
  def.expand = [formula](const ir::Attrs&, ir::Builder& b, const ir::Exprs& atoms) -> ir::Exprs {
    return {formula(map(atoms, [&](const ir::Expr& atom) { return Value(b, atom); })).atom()};
  };
  register_op(std::move(def));
}

/// Applies a formula to floats, in f32 if they are narrower.
template <class Formula>
Value on_floats(const Value& x, Formula formula) {
  return cast(x.dtype(), formula(widened(require_float(x))));
}

Value truncated(const Value& x) { return where(x < 0, call("ceil", {x}), floor(x)); }

Value rounded_away(const Value& x) {
  Value whole = truncated(x);
  return where(0.5 <= abs(x - whole), whole + sign(x), whole);
}

Value floor_divide(const Value& a, const Value& b) {
  if (!is_float(a.dtype())) return call("floordiv", {a, b});
  Value quotient = a / b, rest = call("rem", {a, b}), toward_zero = (a - rest) / b;
  Value nearly = where((0 < abs(rest)) & call("xor", {rest < 0, b < 0}), toward_zero - 1, toward_zero);
  Value whole = where(0.5 < nearly - floor(nearly), floor(nearly) + 1, floor(nearly));
  return where(equal(b, 0), quotient, where(equal(whole, 0), quotient * 0, whole));
}

/// Integers are squared and multiplied, so they wrap as a product does.
Value power(Value base, const Value& exponent) {
  if (is_float(base.dtype())) return call("pow", {base, exponent});
  Value is_odd = equal(call("and", {exponent, exponent.scalar(1.0)}), 1), one = base.scalar(1.0);
  Value reciprocal = where(equal(abs(base), 1), where(is_odd, base, one), base.scalar(0.0)), result = one;
  std::optional<ir::Dim> fixed = scalar_value(exponent.atom());
  int bits =
      std::min(64 - std::countl_zero<uint64_t>(fixed ? (*fixed)->value : -1), 8 * byte_size(base.dtype()));
  for (int bit = 0; bit < bits; ++bit, base = base * base) {
    Value rest = call("shr", {exponent, exponent.scalar(bit)});
    result = where(equal(call("and", {rest, rest.scalar(1.0)}), 1), result * base, result);
  }
  return where(exponent < 0, reciprocal, result);
}

Value log_add_exp(const Value& a, const Value& b) {
  return where(equal(a, b), a + std::numbers::ln2, maximum(a, b) + call("log1p", {exp(-abs(a - b))}));
}

/// `result` for every element, whatever it holds.
Value everywhere(const Value& x, bool result) {
  return broadcast({x.builder(), x.builder().scalar(arith::boolean(result))}, x.shape());
}

struct LogSoftmax {
  static constexpr const char* name = "log_softmax";
  int64_t axis = -1;
  static void fields(auto&& f) { f("axis", &LogSoftmax::axis); }

  Value formula(const Values& x) const {
    return log_softmax(require_float(x[0]), resolve_axis(axis, x[0].rank()));
  }
};
FERRULE_COMPOSITE(LogSoftmax, 1, 1);

struct Einsum {
  static constexpr const char* name = "einsum";
  std::string equation;
  static void fields(auto&& f) { f("equation", &Einsum::equation); }

  Value formula(const Values& x) const { return einsum(equation, x); }
};
FERRULE_COMPOSITE(Einsum, 1, 32);

[[maybe_unused]] const bool composites_defined = [] {
  constexpr Fusion elementwise = Fusion::Elementwise;
  define_composite("gt", 2, elementwise, [](const Values& x) { return x[1] < x[0]; });
  define_composite("ge", 2, elementwise, [](const Values& x) { return x[1] <= x[0]; });
  define_composite("ne", 2, elementwise, [](const Values& x) { return call("not", {equal(x[0], x[1])}); });
  define_composite("relu", 1, elementwise, [](const Values& x) { return maximum(x[0], 0); });
  define_composite("sign", 1, elementwise, [](const Values& x) { return sign(x[0]); });
  define_composite("isnan", 1, elementwise, [](const Values& x) { return is_nan(x[0]); });
  define_composite("isinf", 1, elementwise, [](const Values& x) {
    return is_float(x[0].dtype()) ? equal(abs(x[0]), HUGE_VAL) : everywhere(x[0], false);
  });
  define_composite("isfinite", 1, elementwise, [](const Values& x) {
    return is_float(x[0].dtype()) ? is_finite(x[0]) : everywhere(x[0], true);
  });
  define_composite("floor_divide", 2, elementwise, [](const Values& x) { return floor_divide(x[0], x[1]); });
  define_composite("mod", 2, elementwise, [](const Values& x) { return floor_mod(x[0], x[1]); });
  define_composite("power", 2, elementwise, [](const Values& x) { return power(x[0], x[1]); });
  define_composite("logaddexp", 2, elementwise,
                   [](const Values& x) { return log_add_exp(require_float(x[0]), x[1]); });
#define FERRULE_ON_FLOATS(name, formula)                              \
  define_composite(name, 1, elementwise, [](const Values& all) {      \
    return on_floats(all[0], [](const Value& x) { return formula; }); \
  })
  FERRULE_ON_FLOATS("sigmoid", 1 / (1 + exp(-x)));
  FERRULE_ON_FLOATS("softplus", softplus(x));
  FERRULE_ON_FLOATS("selu", selu_scale * elu(x, selu_alpha));
  FERRULE_ON_FLOATS("gelu", gelu(x, false));
  FERRULE_ON_FLOATS("gelu_tanh", gelu(x, true));
  FERRULE_ON_FLOATS("rsqrt", 1 / sqrt(x));
  FERRULE_ON_FLOATS("log2", log(x) * std::numbers::log2e);
  FERRULE_ON_FLOATS("log10", log(x) * std::numbers::log10e);
  FERRULE_ON_FLOATS("trunc", truncated(x));
  FERRULE_ON_FLOATS("round_away", rounded_away(x));
#undef FERRULE_ON_FLOATS
  define_composite("matrix_product", 2, Fusion::Opaque,
                   [](const Values& x) { return multiply_matrices(x[0], x[1]); });
  define_composite("solve", 2, Fusion::Opaque, [](const Values& x) { return solve(x[0], x[1]); });
  define_composite("inverse", 1, Fusion::Opaque, [](const Values& x) { return inverse(x[0]); });
  define_composite("determinant", 1, Fusion::Opaque, [](const Values& x) { return determinant(x[0]); });
  define_composite("linear.pivots", 1, Fusion::Opaque, [](const Values& x) { return signed_pivots(x[0]); });
  define_composite("shape_of", 1, Fusion::Opaque, [](const Values& x) { return shape_of(x[0]); });
  define_composite("nonzero", 1, Fusion::Opaque, [](const Values& x) { return nonzero(x[0]); });
  return true;
}();

}  // namespace
}  // namespace ferrule::ops
