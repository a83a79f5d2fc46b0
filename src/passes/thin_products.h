#pragma once

// Products with too few rows or columns to fill a CPU's register tile, restated so that something else runs
// along the lanes. Each gives nothing where it does not apply.

#include "ops/core/window.h"
#include "passes/rewrite.h"
#include "target/target.h"

namespace ferrule::passes {

/// A matmul as a plain reduction, with no packing.
Value multiply_by_reduction(const Value& a, const Value& b);

using Convolve = std::function<Value(const ops::Conv&, const Value& x, const Value& weights)>;

/// For a convolution with a few filters. The taps along its last axes become filters of their own, for
/// `convolve`, and the images that those give are shifted and added.
Value convolve_by_taps(const ops::Conv& conv, const Value& x, const Value& weights, const Target& target,
                       const Convolve& convolve);

}  // namespace ferrule::passes
