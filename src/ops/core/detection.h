#pragma once

#include "ops/core/common.h"

namespace ferrule::ops {

/// Greedy non-maximum suppression along the last axis of the scores. The result is the score with which each
/// box was chosen, or -infinity, so sorting it gives the order of choice.
///
/// The operands are boxes [..., n, 4] as two opposite corners, scores [..., n], the most boxes to choose,
/// and three floats [3]: the intersection over union above which a box is dropped, the score that a
/// box must exceed, and sigma. If that is positive, an overlap instead scales a score by
/// `exp(-iou^2 / (2 * sigma))`.
struct Nms {
  static constexpr const char* name = "nms";
  static constexpr Fusion fusion = Fusion::Opaque;
  static void fields(auto&& /*f*/) {}

  TensorInfo infer(TypeContext& ctx) const;
  void emit(loop::Builder& b, const Tensors& x, const Expr& out) const;
};

}  // namespace ferrule::ops
