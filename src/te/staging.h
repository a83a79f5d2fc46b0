#pragma once

// Loops that write arrays in place, as stages that a schedule can work on. Each assignment makes a new
// version of its array: a formula if it covers the array, element by element or as a reduction. Any nest
// with another kind of assignment becomes a script.

#include "te/schedule.h"

namespace ferrule::te {

/// Its outputs are the last versions of `results`, and its stages have the loops that were written. The
/// arrays are placeholders. One that the steps do not declare comes from the caller, and is an input wherever
/// its first contents may matter.
Schedule stage_loops(const Steps& steps, const Tensors& results);

/// A step inside a loop over each of the axes.
Step in_loops(const Exprs& axes, Step innermost);

}  // namespace ferrule::te
