#pragma once

#include "import/node.h"

namespace ferrule::import::tensorflow {

/// Applies a sliding window to `x`. TensorFlow dilates a window by moving blocks of space into the batch
/// before it, and back after it. If `x` came from such a move, `slide` is given the tensor from before the
/// move and the size of a block along each axis, which it must take as dilations. The move is then made on
/// its result, where the move back cancels it. Otherwise, or if it declines by giving nothing, it gets `x`
/// and all ones.
Value slide_through_blocks(const Value& x, const std::function<Value(const Value&, const Ints&)>& slide);

}  // namespace ferrule::import::tensorflow
