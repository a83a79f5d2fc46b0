#pragma once

#include "passes/rewrite.h"
#include "target/target.h"

namespace ferrule::passes {

/// A reduction, a softmax, a pool or a GPU's matmul as two or more, if that shares out its work better or
/// leaves less of it.
Value reduce_in_stages(const Site& site, const Target& target);

}  // namespace ferrule::passes
