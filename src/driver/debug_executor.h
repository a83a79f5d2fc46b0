#pragma once

#include "driver/kernel_set.h"
#include "runtime/executor.h"

namespace ferrule::driver {

/// Walks a flat function and runs each operator alone, as plain loops on one thread. No pass, schedule or
/// kernel generator takes part, so it is the reference against which those are checked.
std::unique_ptr<runtime::Executor> make_debug_executor(const ir::Function& function, const Context& context);

}  // namespace ferrule::driver
