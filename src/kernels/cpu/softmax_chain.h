#pragma once

// A matmul whose rows go through element-wise operators and a softmax into another matmul. It serves what
// `nn.attention` cannot say, such as quantised scores or several masks.

#include "kernels/chain.h"
#include "kernels/cpu/contraction.h"

namespace ferrule::kernels {

Chain find_softmax_chain(const Link& first, const FollowChain& follow, const Target& target);

/// Makes `mixing`, the second matmul, compute each block of its left operand just before it needs it. A block
/// has whole rows, so the softmax needs no rescaling.
void compute_scores_by_block(loop::Builder& b, Contraction& mixing, const Group& group, const Target& target);

}  // namespace ferrule::kernels
