#pragma once

#include "kernels/group.h"
#include "target/target.h"

namespace ferrule::kernels {

/// A scatter, with the arithmetic that gives its coordinates and its updates.
void generate_scatter(loop::Builder& b, const Group& group, const Target& target);
Inlining scatter_inlines(const ir::OpCall& scatter, size_t operand, const Target& target);

}  // namespace ferrule::kernels
