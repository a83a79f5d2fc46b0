#pragma once

#include "loop/stmt.h"

namespace ferrule::codegen {

/// How a shader reaches the bools and 8-bit integers in buffers.
enum class ByteAccess : uint8_t { Direct, ThroughWords };

/// The kernel as a compute shader. Its one push constant is the address of its arguments, as
/// runtime/device_runner.h lays them out. No name from the kernel goes into the text.
std::string to_glsl(const loop::Kernel& kernel, ByteAccess bytes);

}  // namespace ferrule::codegen
