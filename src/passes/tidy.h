#pragma once

// Passes for users to call. Each takes a module or an expression as it was written, and keeps its functions
// and its composites. The pipeline needs none of them: `normalize` does all this and more.
//
// A call of a function counts as an effect, and so does a check that may fail.

#include "ir/builder.h"

namespace ferrule::passes {

/// Gives every step a binding of its own: see `ir::flatten`.
ir::Ref name_steps(const ir::Ref& root);
/// The reverse: puts each value that has no effect in the place of its variable.
ir::Ref inline_bindings(const ir::Ref& root);
/// Drops the bindings that have no effect, and that nothing uses.
ir::Ref remove_dead_code(const ir::Ref& root);
/// Makes one node of equal operator calls, tuples and projections.
ir::Ref merge_duplicates(const ir::Ref& root);
/// Computes the operator calls on constants, and decides the branches on them.
ir::Ref compute_constants(const ir::Ref& root, const ir::Evaluator& evaluate);

}  // namespace ferrule::passes
