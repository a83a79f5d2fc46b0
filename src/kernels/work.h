#pragma once

#include "ir/expr.h"

namespace ferrule::kernels {

/// The least that a kernel must do, to set beside what a machine can.
struct Work {
  /// Two for each multiply-add of a matmul or a convolution, and one for each element of other arithmetic.
  /// Small integers that share a 32-bit lane count together, as one multiply-add.
  ir::Dim flops = 0;
  ir::Dim bytes = 0;         ///< Read or written, each once.
  ir::Dim weight_bytes = 0;  ///< The part of those that are constants.
};

/// For a call of a fused function.
Work work_of(const ir::Call& call);

/// What a fused function multiplies, or else computes in, and how its weights are stored if that differs:
/// `int8`, or `float32, weights float16`.
std::string precision_of(const ir::Function& group);

}  // namespace ferrule::kernels
