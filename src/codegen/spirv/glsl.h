#pragma once

#include "loop/stmt.h"

namespace ferrule::codegen {

/// The kernel as a compute shader. Its one push constant is the address of its arguments, as
/// runtime/device_runner.h lays them out. No name from the kernel goes into the text.
std::string to_glsl(const loop::Kernel& kernel);

}  // namespace ferrule::codegen
