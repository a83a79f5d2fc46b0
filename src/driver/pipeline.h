#pragma once

#include "driver/kernel_set.h"

namespace ferrule::driver {

/// Takes a flat function through every graph pass, to fused groups.
ir::Function optimize(ir::Function function, const Context& context);

/// A module with this one function as its `main`.
ir::Module as_module(ir::Function function);

}  // namespace ferrule::driver
