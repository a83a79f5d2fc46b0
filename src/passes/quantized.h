#pragma once

#include "passes/rewrite.h"
#include "target/target.h"

namespace ferrule::passes {

/// The i32 matmul or convolution of two tensors with the target's `dot_left` and `dot_right` dtypes. The
/// scalar `zero` is what a convolution is to pad with.
using IntegerProduct = std::function<Value(const Value& left, const Value& right, const Value& zero)>;

/// If both operands of this matmul or convolution are 8-bit integers, less a zero point and times a scale
/// that do not vary along the sum, the same result from an exact product of those integers. Otherwise
/// nothing.
Value multiply_quantized(const Site& site, const Target& target, const IntegerProduct& multiply);

}  // namespace ferrule::passes
