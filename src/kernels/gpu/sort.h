#pragma once

#include "ops/compose.h"
#include "ops/core/sorting.h"
#include "target/target.h"

namespace ferrule::kernels::gpu {

/// The same positions as `sort` gives, from operators that each keep a GPU busy.
ops::Value sort_in_stages(const ops::FirstInOrder& sort, const ops::Value& x, const Target& target);

}  // namespace ferrule::kernels::gpu
