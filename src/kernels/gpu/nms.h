#pragma once

#include "ops/core/detection.h"

namespace ferrule::kernels::gpu {

/// Non-maximum suppression with a block for each list of scores.
struct NmsByBlocks : ops::Nms {
  static constexpr const char* name = "gpu.nms";

  void emit(loop::Builder& b, const te::Tensors& x, const arith::Expr& out) const;
};

}  // namespace ferrule::kernels::gpu
