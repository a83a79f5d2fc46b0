#pragma once

#include "ir/expr.h"

namespace ferrule::passes {

/// Makes the loops of a flat function carry their 16-bit accumulators in f32, so that no step rounds them. An
/// accumulator is a variable whose next value is arithmetic on its last, as a recurrent cell's state is. One
/// that is only added to or written into, as a cache is, keeps its width.
ir::Expr widen_accumulators(const ir::Expr& function);

}  // namespace ferrule::passes
