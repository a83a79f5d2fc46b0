#pragma once

#include "ir/expr.h"
#include "target/target.h"

namespace ferrule::passes {

/// A convolution that makes many channels out of a few terms is quicker than turning its result. So where
/// that is wanted channels first on a CPU, it is computed as the weights times the windows.
ir::Function convolve_into_planes(const ir::Function& function, const Target& target);

}  // namespace ferrule::passes
