#pragma once

#include "te/schedule.h"
#include "te/storage.h"

namespace ferrule::te {

/// What the kernel of a stage at the root reads from outside.
Tensors kernel_inputs(const Schedule& schedule, const Stage& root);

/// Writes that kernel. `bindings` must have its inputs and outputs.
void emit_kernel(loop::Builder& b, const Schedule& schedule, const Stage& root, Bindings bindings);

/// The same for a script.
void emit_script(loop::Builder& b, const Operation& op, Bindings bindings);

}  // namespace ferrule::te
