#pragma once

// Each of these gives the layer that ends in the site's call, or nothing.

#include "passes/rewrite.h"

namespace ferrule::passes {

Value recognise_attention(const Site& site);
Value recognise_norm(const Site& site);
Value recognise_dequantized_weights(const Site& site);
/// For levels that are dequantised, moved, and rounded to the same levels again. The rounding is left out.
Value recognise_moved_levels(const Site& site);

}  // namespace ferrule::passes
