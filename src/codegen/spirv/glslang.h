#pragma once

#include <string>

namespace ferrule::codegen {

/// The SPIR-V of a compute shader, for Vulkan 1.2.
std::string compile_glsl(const std::string& source);

}  // namespace ferrule::codegen
