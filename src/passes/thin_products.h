#pragma once

// Products with too few rows or columns to fill a CPU's register tile, restated so that something else runs
// along the lanes. Each gives nothing where it does not apply.

#include "ops/core/window.h"
#include "passes/rewrite.h"
#include "target/target.h"

namespace ferrule::passes {

/// A matmul as a plain reduction, with no packing.
Value multiply_by_reduction(const Value& a, const Value& b);

/// A convolution with a few filters, as one `multiply` that has a column for each tap of each filter, and a
/// sum of those columns' images, shifted.
Value convolve_by_taps(const ops::Conv& conv, const Value& x, const Value& weights, const Target& target,
                       const std::function<Value(const Value&, const Value&)>& multiply);

}  // namespace ferrule::passes
