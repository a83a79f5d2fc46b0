#pragma once

#include "emit/program_writer.h"

namespace ferrule::emit {

/// Generates the kernels of a fused dataflow function, and lays out its launches and memory. `symbols` must
/// hold every size that it mentions.
runtime::Region write_region(ProgramWriter& writer, const ir::Function& function, const ir::Dims& symbols);

}  // namespace ferrule::emit
