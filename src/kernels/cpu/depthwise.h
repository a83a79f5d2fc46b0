#pragma once

#include "kernels/chain.h"
#include "kernels/group.h"
#include "target/target.h"

namespace ferrule::kernels {

/// Whether `call` is a convolution that gives each channel one small filter of its own, or whose groups are
/// so small that several fill a vector.
bool is_depthwise(const ir::OpCall& call, const Target& target);

/// Channels run along the lanes. A tile is a few neighbouring pixels, which share their loads. If the group
/// holds a matmul that gives the image, that is computed a line at a time, for one panel of channels.
void generate_depthwise(loop::Builder& b, const Group& group, const Target& target);

/// A pointwise convolution whose result goes element by element into a depthwise one, if that image is too
/// large for the cache. The kernel then computes it a few lines at a time.
Chain find_separable_chain(const Link& first, const FollowChain& follow, const Target& target);

}  // namespace ferrule::kernels
