#pragma once

#include "ir/expr.h"
#include "loop/stmt.h"
#include "target/target.h"

namespace ferrule::kernels {

/// The kernel for a fused function, vectorised and threaded for `target`. Its buffers are the function's
/// parameters and then its result. A failed index check returns 1 + the number of the binding at fault.
///
/// On a GPU with open sizes there may be several, of which all but one have no tasks in any run.
std::vector<loop::Kernel> generate(const ir::Function& function, const Target& target);

/// The same, as plain serial loops straight from the operators' formulas.
loop::Kernel generate_plain(const ir::Function& function);

}  // namespace ferrule::kernels
