#pragma once

// Which tile keeps the FMA units busiest on a result with so many columns.

#include "kernels/cpu/choices.h"
#include "kernels/cpu/tile.h"

namespace ferrule::kernels {

/// In columns.
int64_t panel_width(const arith::Expr& columns, DType dtype, const Target& target, const Terms& terms = {},
                    const Choices& choices = {});

/// For a product of f32: plain terms, or terms in lanes if those are clearly faster. `depth` gives the terms
/// of each sum for an interleave, or nothing if they cannot be padded to it.
Terms terms_for_floats(const arith::Expr& columns,
                       const std::function<std::optional<int64_t>(int64_t)>& depth, const Target& target);

}  // namespace ferrule::kernels
