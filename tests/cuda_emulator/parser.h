#pragma once

#include <string_view>
#include <vector>

#include "kernel.h"

namespace emulator {

/// Decodes the kernels of a PTX module. Anything that the emulator does not know is a fault.
std::vector<Kernel> parse(std::string_view ptx);

}  // namespace emulator
