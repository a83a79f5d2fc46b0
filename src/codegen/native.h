#pragma once

#include <functional>
#include <string>
#include <vector>

#include "loop/stmt.h"
#include "target/target.h"

namespace ferrule::codegen {

/// Compiles the kernels, in parallel, into one ELF shared object that exports a
/// `runtime::KernelFunction` under each one's name. `on_progress` is called on this thread with how many
/// are done, and may throw to cancel.
std::string compile_native(std::vector<loop::Kernel> kernels, const Target& target, int threads,
                           const std::function<void(size_t done)>& on_progress);

}  // namespace ferrule::codegen
