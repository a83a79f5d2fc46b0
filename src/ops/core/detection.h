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

struct NmsBox {
  /// From two opposite corners.
  NmsBox(loop::Builder& b, const std::function<Expr(int64_t)>& coordinate);

  /// The intersection over the union.
  Expr overlap(const NmsBox& other) const;

  Exprs low, high;
  Expr area;
};

/// The operands of an `Nms`, as a kernel sees them for one list of scores.
struct NmsList {
  NmsList(loop::Builder& b, const Tensors& x, Index index);

  Expr score(const Expr& place) const;
  NmsBox box(loop::Builder& b, const Expr& place) const;
  /// Where a box's result goes.
  Expr offset(const Expr& place) const;
  /// What some chosen boxes leave of a score, given the sum of the squares of their overlaps with its box,
  /// and whether any of those is above the most allowed.
  Expr weighed(const Expr& score, const Expr& squares, const Expr& overlaps) const;

  Tensor boxes, scores;
  Index index;
  Expr length, limit, most_overlap, least_score, sigma;
  Expr dropped;  ///< The result for a box that is not chosen.
};

}  // namespace ferrule::ops
