#pragma once

#include "te/lower.h"

namespace ferrule::kernels::gpu {

/// Spreads any tensor expression over a GPU. A *row* is the elements that share their reductions. Each gets a
/// thread, or if those are long, a team of threads that reduce together.
void lower_by_rows(loop::Builder& b, te::Assignment work);

}  // namespace ferrule::kernels::gpu
