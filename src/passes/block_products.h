#pragma once

#include "passes/rewrite.h"
#include "target/target.h"

namespace ferrule::passes {

/// For a CPU that has dot products of bytes. A matmul with quantised weights that allows rounding becomes one
/// of integers, and a lookup in a block-quantised table reads the panels that such a matmul would. Nothing
/// for any other call.
Value use_block_panels(const Site& site, const Target& target);

}  // namespace ferrule::passes
