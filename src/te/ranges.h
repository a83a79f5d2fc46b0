#pragma once

#include "te/tensor.h"

namespace ferrule::te {

/// The integers from `start` to `start + width`. The width depends only on sizes, so it can size a buffer.
struct Range {
  Expr start, width;
};

/// Holds every value of the indices as the `varying` variables run over their extents. Nothing if an index
/// depends on data, or if no width serves for all values of the other variables.
std::optional<Range> range_of(const Exprs& indices, const Exprs& varying);

/// Whether no two iterations of `loop` share any of these elements of one tensor, as the `inner` loops run.
bool lie_apart(const Exprs& elements, const Expr& loop, const Exprs& inner);

}  // namespace ferrule::te
