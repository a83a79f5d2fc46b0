#pragma once

#include "emit/program_writer.h"

namespace ferrule::emit {

/// Adds the routines and regions of a module whose regions have been outlined and fused.
void emit_bytecode(const ir::Module& module, ProgramWriter& writer);

}  // namespace ferrule::emit
