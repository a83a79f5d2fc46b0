#pragma once

#include "codegen/batch.h"
#include "target/target.h"

namespace ferrule::codegen {

/// Compiles the kernels into one ELF shared object that exports a `runtime::KernelFunction` under each one's
/// name.
std::string compile_native(std::vector<loop::Kernel> kernels, const Target& target, int threads,
                           const OnProgress& on_progress);

}  // namespace ferrule::codegen
