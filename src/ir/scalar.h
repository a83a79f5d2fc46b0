#pragma once

#include "ir/node.h"

namespace ferrule::ir {

/// The arithmetic operation of this name, or the conversion to the dtype of this name, on operands that
/// came from a user. Throws if there is none, or if they do not fit it.
Dim apply_checked(std::string_view name, const Dims& operands);

}  // namespace ferrule::ir
