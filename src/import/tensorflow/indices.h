#pragma once

#include "import/gather.h"
#include "import/tensorflow/node.h"

namespace ferrule::import::tensorflow {

/// Whether a node that takes coordinates asks to skip those that are out of range.
bool ignores_bad_indices(Node& n);
/// Whether each row of strict coordinates lies within `shape`. The last axis stays.
Value in_range(const Value& coordinates, const Dims& shape);

/// Whether `indices` is known to be 0, 1, 2 and so on.
bool counts_up(const Value& indices);

}  // namespace ferrule::import::tensorflow
