#pragma once

// Graph-to-graph passes. All but `normalize` take a flat function, and all give one.

#include <functional>

#include "ir/expr.h"
#include "target/target.h"

namespace ferrule::passes {

/// Flattens `main`, inferring and checking every type. Calls to other functions are inlined, and tuples
/// are taken apart.
ir::Function normalize(const ir::Module& module);

/// Moves transposes toward the results, through every operator that can work in any order of axes, until
/// they meet their inverses. Convolutions are channels-last, so whole networks end up that way.
ir::Function sink_transposes(const ir::Function& function);

/// Folds padding into convolutions, and per-channel scales and shifts, such as batch norms, into the
/// constant weights and biases before them.
ir::Function simplify(const ir::Function& function);

/// Rewrites matmuls and convolutions into the forms that the kernel generators take. With `winograd`,
/// 3x3 convolutions use that algorithm where it pays.
ir::Function select_kernels(const ir::Function& function, const Target& target, bool winograd);

/// Runs a function that has no parameters.
using Evaluator = std::function<std::vector<runtime::Tensor>(const ir::Function&)>;

/// Computes everything that depends on constants alone, in one call of `evaluate`. A result that would be
/// far larger than what it is made from is left for run time.
ir::Function fold_constants(const ir::Function& function, const Evaluator& evaluate);

/// Groups operators into fused functions, one for each kernel. Afterwards the only operator outside a
/// fused function is `reshape`, which needs no kernel.
ir::Function fuse(const ir::Function& function, const Target& target);

/// A call of a fused function that holds just these bindings, in order, and gives the last one.
ir::Expr outline(const std::vector<ir::Binding>& group);

}  // namespace ferrule::passes
