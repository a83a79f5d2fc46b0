#pragma once

#include "kernels/generators.h"
#include "ops/nn/attention.h"

namespace ferrule::kernels {

void generate_attention(loop::Builder& b, const Group& group, const Target& target);

/// It reads a 16-bit cache as it is.
Inlining attention_inlines(const ir::OpCall& anchor, size_t operand, const Target& target);

/// The same call, with its mask laid out as the kernel reads it best.
ops::Value with_mask_by_key(ops::Attention op, const ops::Values& operands);

}  // namespace ferrule::kernels
