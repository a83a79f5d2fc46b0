#pragma once

// Attention in one kernel. A block of queries gets its scores, their softmax and its product with the values
// in turn, so the scores never leave the core's cache, and take memory in step with the number of keys alone.
// Whatever a model does around the softmax (scales, masks, biases, caps) is part of the formula.

#include "kernels/cpu/contraction.h"

namespace ferrule::kernels {

/// Makes `mixing`, the contraction for the group's anchor, compute the group's `scores` as it needs them.
void compute_scores_by_block(loop::Builder& b, Contraction& mixing, const Group& group, const Target& target);

}  // namespace ferrule::kernels
