#pragma once

// Work that reads along one axis and writes along another, such as a transpose with some arithmetic. It is
// done in square tiles, which are computed in the order of the reads and then turned in registers.

#include "kernels/cpu/auto_schedule.h"

namespace ferrule::kernels {

bool is_transposing(const te::Assignment& assignment, const Target& target);
void lower_transposing(loop::Builder& b, const te::Assignment& assignment, const Target& target,
                       Threading threading);

}  // namespace ferrule::kernels
