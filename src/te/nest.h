#pragma once

// Bound inference: which part of each attached stage its consumers need, and so how long its loops are.

#include <deque>

#include "te/schedule.h"

namespace ferrule::te {

/// A stage's loops, at their place in one kernel.
struct Nest {
  const Stage* stage = nullptr;
  const Nest* parent = nullptr;
  size_t depth = 0;        ///< It lies inside this many of its parent's loops.
  bool is_shared = false;  ///< The threads of a block compute it together, into shared memory.

  Exprs starts, extents;  ///< The box that it computes. The starts depend on the loops around it.
  Exprs loops;            ///< A variable for each leaf.
  std::vector<Mark> marks;
  arith::Substitution axes;  ///< The value of each, in terms of the loops.
  Exprs index;               ///< Which element an iteration works on.
  Formula formula;           ///< In terms of the loops.
  /// An iteration counts only if all hold. The second kind leave out a term, and not an element.
  Exprs spatial_guards, reduction_guards;

  bool reduces(size_t loop) const { return stage->reduces(stage->leaves[loop]); }
};

/// `root`, and then the stages that are attached within it, consumers first. Throws if one is misplaced.
std::vector<const Stage*> stages_within(const Schedule& schedule, const Stage& root);

/// The nests of those, for these values of the sizes. A CPU runs bound loops as ordinary ones, so there a
/// block's axis is marked parallel and a thread's serial.
std::deque<Nest> infer_bounds(const Schedule& schedule, const Stage& root, const arith::Substitution& sizes,
                              bool on_gpu);

}  // namespace ferrule::te
