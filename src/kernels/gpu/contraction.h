#pragma once

#include "kernels/group.h"
#include "target/target.h"

namespace ferrule::kernels::gpu {

/// Whether the anchor is a matmul or a convolution whose tiles would not be mostly padding, as they would in
/// a depthwise convolution or a product with one vector.
bool suits_tiles(const Group& group, const Target& target);
bool suits_tensor_cores(const Group& group, const Target& target);

void generate_in_registers(loop::Builder& b, const Group& group, const Target& target);
void generate_on_tensor_cores(loop::Builder& b, const Group& group, const Target& target);

}  // namespace ferrule::kernels::gpu
