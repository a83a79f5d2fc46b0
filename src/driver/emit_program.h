#pragma once

#include "driver/kernel_set.h"

namespace ferrule::driver {

/// Generates and compiles the kernels of a fused function, and lays out its launches and memory.
runtime::Program emit_program(const ir::Function& function, const Context& context);

}  // namespace ferrule::driver
