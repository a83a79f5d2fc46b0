#pragma once

#include "ops/compose.h"
#include "ops/core/window.h"

namespace ferrule::ops {

/// With the padding that rounds the number of windows up. That may add a partial window, but not one that
/// starts in the padding at the end.
Pool rounded_up(Pool pool, const Value& x);

/// The mean of each window. With `counts_padding`, the zeros that `pool` itself declares count as elements.
Value average_pool(Pool pool, const Value& x, bool rounds_up, bool counts_padding);

}  // namespace ferrule::ops
