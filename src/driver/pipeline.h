#pragma once

#include "emit/context.h"
#include "ir/expr.h"
#include "runtime/program.h"

namespace ferrule::driver {

/// What a Program is made of.
enum class Form : uint8_t {
  Graph,     ///< One region. The module's `main` must be dataflow.
  Bytecode,  ///< Routines, and a region for each stretch of tensor code.
};

/// Compiles a function of constants for this machine, whatever the target, and runs it.
std::vector<runtime::Tensor> evaluate_constants(const ir::Function& function, const emit::Context& outer);

/// Takes a normalised module through every graph pass, to fused groups.
ir::Module optimize(ir::Module module, Form form, const emit::Context& context);

/// For an optimised module.
runtime::Program emit_program(const ir::Module& module, Form form, const emit::Context& context);

}  // namespace ferrule::driver
