#pragma once

#include "import/source.h"
#include "ir/types/checker.h"
#include "runtime/executor.h"

namespace ferrule::driver {

/// Whether the code for an entry point depends on dtypes or ranks that its parameters leave open.
bool is_open_entry(const ir::Definition& entry);

using CompileEntry = std::function<std::shared_ptr<runtime::Executor>(const import::Imported&)>;

/// Compiles such an entry point when it is first called with each combination of dtypes and ranks.
std::shared_ptr<runtime::Executor> make_open_executor(const import::Imported& program,
                                                      const ir::Definition& entry, std::string device,
                                                      CompileEntry compile);

}  // namespace ferrule::driver
