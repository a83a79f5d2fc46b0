#pragma once

#include <unordered_map>

#include "ops/compose.h"

namespace ferrule::passes {

using ops::call;
using ops::Value;
using ops::Values;

/// One call on its way into a new function.
struct Site {
  ir::Builder& builder;
  ir::Expr var;  ///< As it was, and so is the call.
  const ir::OpCall& call;
  Values operands;  ///< As they are now.

  /// The same call on other operands.
  Value repeat(const Values& on) const { return {builder, builder.call(*call.op, call.attrs, atoms_of(on))}; }
};

/// Rebuilds a dataflow function call by call. `change` gives a call's replacement, or nothing to keep it.
/// `evaluate` serves the builder's `compute_now`.
ir::Function rewrite_calls(const ir::Function& function, const std::function<Value(const Site&)>& change,
                           const ir::Evaluator& evaluate = nullptr);

/// A transpose that merges with the one before it.
Value reorder(const Value& x, const Ints& order);

/// Whether each element of its result is an element of an operand.
bool only_moves(const ir::OpCall& call);

/// `e` with each block that it has of its own replaced.
ir::Expr map_blocks(const ir::Expr& e, const std::function<ir::Let(const ir::Let&)>& change);

}  // namespace ferrule::passes
