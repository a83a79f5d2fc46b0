#pragma once

#include "loop/builder.h"
#include "te/tensor.h"

namespace ferrule::te {

/// `buffer[offset] = value` for all values of `axes`, with every read inlined.
struct Assignment {
  Exprs axes;  ///< Outermost first.
  Expr buffer, offset, value;

  /// Fills `buffer` with the elements of `tensor`. It must not be run when there are none.
  static Assignment of(const Tensor& tensor, const Expr& buffer);

  /// Replaces `count` axes from `first` on by `replacements`, given each old axis in terms of the new.
  Assignment with_axes(size_t first, size_t count, const Exprs& replacements, const Exprs& old_values) const;
};

/// How to run an Assignment. The default is plain serial loops. It never changes the result, beyond the
/// order of a sum.
struct LoopPlan {
  int lanes = 1;     ///< Of one vector.
  int vectors = 1;   ///< In one step of a loop, where that many fit.
  Expr vector_axis;  ///< The axis that runs along the lanes. Without one, only reductions use vectors.
  /// If set, it is the last axis, and short. The value is one short sum for each of its positions, and those
  /// take their steps together.
  Expr jammed_axis;

  size_t parallel_axes = 0;  ///< How many of the outer axes are spread over threads.
  /// If set, the last of those is shared out in pieces this long. The vector axis must be.
  int64_t chunk = 0;
  Expr cycles = 0;  ///< An estimate for the whole.
};

/// Writes the loops. Each reduction is computed as far out as its variables allow, so a softmax or a
/// norm makes a few passes over each row.
void lower(loop::Builder& builder, const Assignment& assignment, const LoopPlan& plan = {});

/// Whether an index can be worked out anywhere, as for a prefetch: it loads nothing, and checks nothing.
bool is_harmless(const Expr& index);

Exprs reduction_axes(const Expr& reduction);
/// An innermost reduction in `value` that needs none of the `unbound` axes, if there is one.
std::optional<Expr> next_reduction(const Expr& value, const Exprs& unbound);
/// `value` with its reductions worked out by plain loops.
Expr compute_reductions(loop::Builder& builder, const Expr& value);

/// Whether a reduction would run well along the lanes: its last axis is long, and contiguous in memory.
bool reduces_along_lanes(const Expr& reduction, int lanes);

/// Covers [0, extent) with vectors: wide ones while they fit, then single ones, then what is left.
/// `step` gets a vector of positions, and the mask of those that are in range.
using StripStep = std::function<void(const Expr& position, const Expr& mask)>;
void strip_mine(loop::Builder& builder, const Expr& extent, int lanes, int vectors, const StripStep& step);

}  // namespace ferrule::te
