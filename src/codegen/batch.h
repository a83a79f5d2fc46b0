#pragma once

#include <functional>
#include <string>
#include <vector>

#include "loop/stmt.h"
#include "target/target.h"

namespace ferrule::codegen {

/// Called on the compiling thread with how many kernels are done. It may throw to cancel.
using OnProgress = std::function<void(size_t done)>;
using KernelCompiler = std::function<std::string(const loop::Kernel&)>;

/// Runs the loop passes on each kernel and compiles it, in parallel. Each thread makes its own compiler.
std::vector<std::string> compile_batch(std::vector<loop::Kernel>& kernels, const Target& target, int threads,
                                       const std::function<KernelCompiler()>& make_compiler,
                                       const OnProgress& on_progress);

}  // namespace ferrule::codegen
