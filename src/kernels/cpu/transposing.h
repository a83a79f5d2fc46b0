#pragma once

// Work that reads along one axis and writes along another, such as a transpose with some arithmetic. It is
// done in square tiles, which are computed in the order of the reads and then turned in registers.

#include "kernels/generators.h"

namespace ferrule::kernels {

bool is_transposing(const Group& group, const Target& target);
void generate_transposing(loop::Builder& b, const Group& group, const Target& target);

}  // namespace ferrule::kernels
