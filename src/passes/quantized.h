#pragma once

// Matmuls and convolutions of dequantised tensors, as exact products of their levels.

#include "kernels/cpu/winograd.h"
#include "passes/rewrite.h"
#include "target/target.h"

namespace ferrule::passes {

/// The operands of a matmul or a convolution, in the dtypes that its kernel multiplies.
struct Factors {
  Value left, right;
  Value padding;  ///< A scalar, for a convolution's image.
  kernels::Terms terms;
  Value centre;  ///< If given, `left` counts from it, as `kernels::Packed` says.
};

/// The ways to get an i32 product.
struct IntegerKernels {
  std::function<Value(const Factors&)> direct;
  /// Of i16 with no zero points. It may give nothing, if the direct way is better at that cost for each
  /// product.
  std::function<Value(const Value& image, const Value& window, const kernels::IntegerBounds&,
                      double direct_cost)>
      winograd;
};

/// If both operands of this matmul or convolution are integers of 8 or 16 bits, less a zero point and times a
/// scale that do not vary along the sum, the same result from an exact product of those integers. Otherwise
/// nothing.
Value multiply_quantized(const Site& site, const Target& target, const IntegerKernels& kernels);

/// A max pool of a dequantised tensor, as that of its levels. Nothing for any other call.
Value pool_levels(const Site& site);

}  // namespace ferrule::passes
