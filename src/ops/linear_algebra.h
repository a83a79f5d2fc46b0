#pragma once

// For batches of small square matrices, in the last two axes. Each matrix is one thread's work.

#include "ops/compose.h"

namespace ferrule::ops {

/// The `x` for which `a x = b`. The batches broadcast. The run fails if a matrix is singular.
Value solve(const Value& a, const Value& b);
Value inverse(const Value& a);
/// For each matrix, a vector whose product is its determinant.
Value signed_pivots(const Value& a);
Value determinant(const Value& a);

}  // namespace ferrule::ops
