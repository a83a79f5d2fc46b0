#pragma once

#include "ops/compose.h"
#include "ops/core/window.h"

namespace ferrule::ops {

/// The transpose of `conv`, on channels-last data. The weights are [window..., channels, filters / groups].
/// Here padding is taken off the result, and a negative amount adds zeros.
///
/// Each position within a stride sees its own subset of the taps. So this is an ordinary convolution with
/// one set of filters for each such phase, followed by interleaving, and multiplies no inserted zeros.
Value conv_transpose(const Conv& conv, const Value& x, Value weights);

}  // namespace ferrule::ops
