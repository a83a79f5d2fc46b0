#pragma once

// A plain sum of floats grows until it swallows its terms. So a long one is cut into short runs, each of
// which is a plain loop, and the runs' sums are added in a way that loses nothing.

#include "loop/builder.h"

namespace ferrule::loop {

/// Writes the loops that reduce the box of `shape` which starts at `corner`, and gives their result.
using BoxReduction = std::function<Expr(const Exprs& corner, const Exprs& shape)>;

/// The value of `reduction` over all of `shape`. Unless that is a sum of floats which may have too many terms
/// for this many `accumulators`, it is a single box.
Expr reduce_in_runs(Builder& b, const Expr& reduction, const Exprs& shape, int accumulators,
                    const BoxReduction& reduce_box);

}  // namespace ferrule::loop
