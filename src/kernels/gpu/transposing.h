#pragma once

#include "kernels/generators.h"

namespace ferrule::kernels::gpu {

/// For work that reads along one axis and writes along another. A block turns a square of it in shared
/// memory, so that neighbouring threads touch neighbouring elements both times.
Variants transpose_by_squares(const Group& group, const Target& target);

}  // namespace ferrule::kernels::gpu
