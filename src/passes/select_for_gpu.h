#pragma once

#include "passes/rewrite.h"
#include "target/target.h"

namespace ferrule::passes {

/// The call as a GPU's generators want it, or nothing if it is so already.
Value select_for_gpu(const Site& site, const Target& target);

}  // namespace ferrule::passes
