#pragma once

// Graph-to-graph passes. Those that take a module see a whole program, and the rest take and give dataflow
// functions.

#include <functional>

#include "ir/builder.h"
#include "ir/types/checker.h"
#include "kernels/cpu/choices.h"
#include "target/target.h"

namespace ferrule::passes {

/// What is left to do at run time, as a module whose `main` is `entry`. Calls that do not recurse are
/// inlined, tuples that are made and taken apart in one place vanish, composites other than layers are
/// expanded, and generic functions that call operators are specialised. The result is flat, and in it:
///
/// - every operand of an operator is a constant, a call's result, a parameter or the result of a `Narrow`,
///   so its dtype and shape are sure. Other variables have no type, unless they are parameters;
/// - each size is bound once, by a parameter or a `Narrow` that has it as a whole dimension;
/// - a block may give a `Tuple` of atoms, and there are no projections, numbers or shapes.
ir::Module normalize(ir::TypeChecker& types, const std::string& entry, ir::Layers layers = ir::Layers::Whole);
ir::Module normalize(const ir::Module& module);

/// Whether a normalised function is dataflow, with tensors for all its parameters and results.
bool is_dataflow(const ir::Function& function);

/// Makes the arithmetic on 16-bit floats of a normalised module work in f32, with no rounding between one
/// operator and the next. A cast to 16 bits still rounds. The result is normalised too.
ir::Module assign_precision(ir::Module module, const Target& target);

/// Splits the loops of a normalised module, where that turns a small matmul in each step into a large one for
/// many steps. The result is normalised too.
ir::Module batch_recurrences(const ir::Module& module);

/// Gathers the operator calls of a normalised module into *regions*: calls of dataflow functions that stand
/// where they are called. Each is as long as it can be without crossing a call, a branch or a write.
ir::Module outline_regions(const ir::Module& module);

/// Replaces each region of such a module, in a fixed order.
ir::Module map_regions(const ir::Module& module,
                       const std::function<ir::Function(const ir::Function&)>& change);

/// Raises the forms that exporters write out to the layers that they stand for: attention, norms, and the
/// dequantising of weights.
ir::Function recognise(const ir::Function& function);

/// Rounds the f32 weights of matmuls, convolutions and lookups to `half`. Tensor cores get the other factor
/// in that dtype too.
ir::Function halve_weights(const ir::Function& function, DType half, const Target& target,
                           const ir::Evaluator& evaluate);
/// Whether these f32 keep their magnitude in `half`: none overflows, and the largest are far from subnormal.
bool suits_half(const runtime::Tensor& weights, DType half);

/// Writes out each layer that no generator of the target takes whole. Large quantised weights stay, for
/// `select_kernels` to store as they are.
ir::Function expand_layers(const ir::Function& function, const Target& target);

/// Moves transposes toward the results, through every operator that can work in any order of axes, until
/// they meet their inverses. Convolutions are channels-last, so whole networks end up that way.
ir::Function sink_transposes(const ir::Function& function);

/// Drops the work on empty tensors, folds padding into convolutions, and repeated heads into attention. A
/// scale after a contraction, such as a batch norm's, is left for its epilogue: folded into the weights, it
/// could overflow terms that would cancel.
ir::Function simplify(const ir::Function& function);

/// A matmul or a convolution, as a tuner sees it.
struct Tunable {
  std::string key;  ///< Its operator, attributes and types. Those that share one get the same choices.
  Origin origin;
  Ints winograd_sides;  ///< Those that it could use.
};

struct SelectOptions {
  bool winograd = true;  ///< Whether convolutions use that algorithm where it pays.
  std::function<kernels::Choices(const Tunable&)> choose;
  /// Whether what a kernel needs of narrow weights may be computed when the model is loaded, and not stored.
  bool prepares_at_load = true;
  /// The 16-bit float that the user has asked for, if any. With bf16, a product may round both its factors.
  DType half = DType::Unknown;
};

/// Rewrites matmuls and convolutions into the forms that the kernel generators take. Those of quantised
/// tensors become integer ones. Weights keep their width, and a table that is also a matmul's is stored once.
ir::Function select_kernels(const ir::Function& function, const Target& target, const SelectOptions& options);

/// On a CPU, turns a costly function from 8-bit levels to 8-bit levels, such as a quantised sigmoid, into a
/// lookup.
ir::Function tabulate(const ir::Function& function, const Target& target);

/// Shortens the arithmetic between quantised layers. The division by a scale moves into the constants before
/// it, and levels that are dequantised at once never become integers.
ir::Function requantize(const ir::Function& function);

/// Computes everything that depends on constants alone, once for all the functions that need it. A result
/// that would be far larger than what it is made from is left for run time, and so is the last step of
/// widening a weight. Large weights are taken in portions, and each is freed once it is replaced.
std::vector<ir::Function> fold_constants(std::vector<ir::Function> functions, const ir::Evaluator& evaluate);

/// Groups operators into fused functions, one for each kernel. Afterwards the only operator outside a
/// fused function is `reshape`, which needs no kernel.
ir::Function fuse(const ir::Function& function, const Target& target);

/// Throws an internal error, naming `pass`, unless each value of a dataflow function is defined before it is
/// used and has the type that its operator gives.
void verify(const ir::Function& function, std::string_view pass);

/// A call of a fused function that holds just these bindings, in order, and gives the last one.
ir::Expr outline(const std::vector<ir::Binding>& group);

}  // namespace ferrule::passes
