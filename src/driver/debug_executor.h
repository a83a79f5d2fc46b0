#pragma once

#include "emit/context.h"
#include "import/source.h"
#include "ir/expr.h"
#include "runtime/executor.h"

namespace ferrule::driver {

/// Walks a normalised module and runs each operator alone, as plain loops on one thread. No other pass, no
/// schedule, kernel generator or bytecode takes part, so it is the reference against which those are checked.
std::shared_ptr<runtime::Executor> make_debug_executor(const ir::Module& module,
                                                       const import::PortNotes& ports,
                                                       const emit::Context& context);

}  // namespace ferrule::driver
