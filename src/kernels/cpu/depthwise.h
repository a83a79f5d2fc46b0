#pragma once

#include "kernels/group.h"
#include "target/target.h"

namespace ferrule::kernels {

/// Whether `call` is a convolution that gives each channel one small filter of its own.
bool is_depthwise(const ir::OpCall& call);

/// Channels run along the lanes. A tile is a few neighbouring pixels, which share their loads.
void generate_depthwise(loop::Builder& b, const Group& group, const Target& target);

}  // namespace ferrule::kernels
