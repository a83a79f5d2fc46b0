#pragma once

#include "passes/rewrite.h"
#include "target/target.h"

namespace ferrule::passes {

/// A sort, a scan or a non-maximum suppression, as operators in which a GPU's threads work together.
Value order_in_stages(const Site& site, const Target& target);

}  // namespace ferrule::passes
