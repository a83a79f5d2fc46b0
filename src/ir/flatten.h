#pragma once

#include <set>
#include <unordered_map>

#include "ir/expr.h"

namespace ferrule::ir {

struct Flattened {
  Expr block;                     ///< A `Let`.
  std::set<std::string> globals;  ///< Those that it mentions.
};

/// Puts an expression's steps in order and names each, which fixes what nesting and sharing mean. Operands
/// are evaluated from left to right. A shared node is evaluated once: in the outermost block that uses it
/// whichever way its branches go.
///
/// All bound variables are new, and each is bound once. A global, an external function or a closure is
/// only ever used as the whole value of a binding, so that every use can have a type of its own. Nodes of
/// the wrong kind are errors, and so are free variables unless `is_open`.
///
/// `atoms`, if given, receives what stands for each of the original variables and steps.
Flattened flatten(const Expr& root, bool is_open, std::unordered_map<Expr, Expr>* atoms = nullptr);

}  // namespace ferrule::ir
