#pragma once

#include "loop/stmt.h"

namespace ferrule::codegen {

/// The kernel in SPIR-V. If it needs 8-bit storage, a second module follows for devices that lack that.
std::string compile_shader(const loop::Kernel& kernel);

}  // namespace ferrule::codegen
