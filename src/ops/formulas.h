#pragma once

// Arithmetic that several source formats have as operators of their own.

#include "ops/compose.h"

namespace ferrule::ops {

inline Value sigmoid(const Value& x) { return call("sigmoid", {x}); }
Value softplus(const Value& x);
Value softsign(const Value& x);
Value elu(const Value& x, double alpha);
/// With `approximate`, by the formula with tanh.
Value gelu(const Value& x, bool approximate);
inline constexpr double selu_alpha = 1.6732632423543772, selu_scale = 1.0507009873554805;

/// An integer as a float, exactly up to 2^53. A number beside it then keeps its fraction and its sign.
Value as_float(const Value& x);
/// Of a float dtype.
double largest_finite(DType dtype);

/// `maximum` and `minimum`, except that a bound of NaN is no bound.
Value at_least(const Value& x, const Value& bound);
Value at_most(const Value& x, const Value& bound);

/// -1, 1, or else the operand itself.
Value sign(const Value& x);
Value is_finite(const Value& x);
/// Has the divisor's sign, for floats too.
Value floor_mod(const Value& a, const Value& b);
/// Applies a binary operator from left to right.
Value fold(const char* op, const Values& operands);

/// The weight of a sample at `distance` in Keys' cubic interpolation with parameter `a`.
Value cubic_weight(const Value& distance, double a);

Value log_softmax(const Value& x, int64_t axis);
/// The first or last position of the `min` or `max` along `axis`, which stays. As in numpy, NaN is the
/// extreme.
Value position_of(const char* extreme, const Value& x, int64_t axis, bool last = false);

/// `numpy.matmul`: a vector counts as one row on the left, and as one column on the right.
Value multiply_matrices(const Value& a, const Value& b);

}  // namespace ferrule::ops
