#pragma once

#include "kernels/group.h"
#include "target/target.h"

namespace ferrule::kernels::gpu {

/// Writes the kernel if the group's anchor is a matmul or a convolution that repays tiling.
bool generate_contraction(loop::Builder& b, const Group& group, const Target& target);

}  // namespace ferrule::kernels::gpu
