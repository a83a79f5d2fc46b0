#pragma once

#include "ops/compose.h"

namespace ferrule::ops {

/// `numpy.einsum`, as transposes, sums and matmuls. Operands are contracted from left to right.
Value einsum(const std::string& equation, const Values& operands);

}  // namespace ferrule::ops
