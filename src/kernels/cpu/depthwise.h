#pragma once

#include "kernels/group.h"
#include "target/target.h"

namespace ferrule::kernels {

/// Whether `call` is a convolution that gives each channel one small filter of its own.
bool is_depthwise(const ir::OpCall& call);

/// Channels run along the lanes. A tile is a few neighbouring pixels, which share their loads. If the group
/// holds a matmul that gives the image, that is computed a line at a time, for one panel of channels.
void generate_depthwise(loop::Builder& b, const Group& group, const Target& target);

/// Whether that pays: the whole image would crowd the cache.
bool prefers_image_by_lines(const ir::OpCall& depthwise, const Target& target);

}  // namespace ferrule::kernels
