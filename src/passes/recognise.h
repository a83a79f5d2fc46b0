#pragma once

// Each of these gives the layer that ends in the site's call, or nothing.

#include "passes/rewrite.h"

namespace ferrule::passes {

Value recognise_attention(const Site& site);
Value recognise_norm(const Site& site);
Value recognise_dequantized_weights(const Site& site);

}  // namespace ferrule::passes
