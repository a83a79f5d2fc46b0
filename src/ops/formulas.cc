#include "ops/formulas.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "ops/core/common.h"

namespace ferrule::ops {

Value softplus(const Value& x) { return maximum(x, 0) + call("log1p", {exp(-abs(x))}); }

Value softsign(const Value& x) { return x / (1 + abs(x)); }

Value elu(const Value& x, double alpha) { return where(x < 0, alpha * (exp(x) - 1), x); }

Value gelu(const Value& x, bool approximate) {
  if (!approximate) return 0.5 * x * (1 + call("erf", {x * (std::numbers::sqrt2 / 2)}));
  return 0.5 * x * (1 + call("tanh", {std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)}));
}

Value as_float(const Value& x) {
  return is_float(x.dtype()) ? x : cast(byte_size(x.dtype()) <= 2 ? DType::F32 : DType::F64, x);
}

double largest_finite(DType dtype) {
  switch (dtype) {
    case DType::F16: return 0x1.ffcp15;
    case DType::BF16: return 0x1.fep127;
    case DType::F32: return std::numeric_limits<float>::max();
    default: return std::numeric_limits<double>::max();
  }
}

Value at_least(const Value& x, const Value& bound) {
  return maximum(x, is_float(bound.dtype()) ? where(is_nan(bound), bound.scalar(-HUGE_VAL), bound) : bound);
}

Value at_most(const Value& x, const Value& bound) {
  return minimum(x, is_float(bound.dtype()) ? where(is_nan(bound), bound.scalar(HUGE_VAL), bound) : bound);
}

Value sign(const Value& x) { return where(0 < x, x.scalar(1.0), where(x < 0, x.scalar(-1.0), x)); }

Value is_finite(const Value& x) { return abs(x) < HUGE_VAL; }

Value floor_mod(const Value& a, const Value& b) {
  if (!is_float(a.dtype())) return call("floormod", {a, b});
  Value remainder = call("rem", {a, b}), is_zero = equal(remainder, 0);
  return where(logical_not(is_zero) & call("xor", {remainder < 0, b < 0}), remainder + b,
               where(is_zero, where(b < 0, b.scalar(-0.0), b.scalar(0.0)), remainder));
}

Value fold(const char* op, const Values& operands) {
  return std::accumulate(operands.begin() + 1, operands.end(), operands[0],
                         [&](const Value& a, const Value& b) { return call(op, {a, b}); });
}

Value cubic_weight(const Value& distance, double a) {
  Value d = abs(distance), near = ((a + 2) * d - (a + 3)) * d * d + 1, far = (((d - 5) * d + 8) * d - 4) * a;
  return where(d <= 1, near, where(d < 2, far, d.scalar(0.0)));
}

Value log_softmax(const Value& x, int64_t axis) {
  Value wide = widened(x), shifted = wide - reduce("max", wide, {axis});
  // The peak's own 1 stays out of the sum, where it would swamp the rest.
  Value is_peak = equal(shifted, 0), peaks = reduce("add", cast(wide.dtype(), is_peak), {axis});
  Value rest = reduce("add", where(is_peak, wide.scalar(0.0), exp(shifted)), {axis}) + (peaks - 1);
  return cast(x.dtype(), shifted - call("log1p", {rest}));
}

Value position_of(const char* extreme, const Value& x, int64_t axis, bool last) {
  x.builder().require(0 < x.dim(axis), "an empty axis has no largest or smallest element");
  Value found = equal(x, reduce(extreme, x, {axis})) | is_nan(x);
  Value places = positions(x.builder(), x.dim(axis), axis, x.rank());
  return reduce(last ? "max" : "min", where(found, places, places.scalar(last ? 0 : x.dim(axis))), {axis});
}

Value multiply_matrices(const Value& a, const Value& b) {
  Value product = call(
      "matmul", {with_rank(require_axes(a, 1), 2), require_axes(b, 1).rank() == 1 ? along_axis(b, 0, 2) : b});
  Ints added;
  if (a.rank() == 1) added.push_back(product.rank() - 2);
  if (b.rank() == 1) added.push_back(product.rank() - 1);
  return drop_axes(product, added);
}

}  // namespace ferrule::ops
