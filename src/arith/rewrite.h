#pragma once

// Traversals. Each handles a shared subexpression once.

#include <functional>
#include <unordered_map>

#include "arith/expr.h"

namespace ferrule::arith {

using Substitution = std::unordered_map<Expr, Expr>;

/// Calls `enter` on each subexpression, parents first. It returns whether to go on into the operands.
void visit(const Expr& e, const std::function<bool(const Expr&)>& enter);

/// The distinct subexpressions that apply `op`, parents first.
Exprs find_all(const Expr& e, Op op);

/// Whether `part` occurs in `e`.
bool mentions(const Expr& e, const Expr& part);

/// Rebuilds `e` from the leaves up, passing each rebuilt node through `change`.
Expr rewrite(const Expr& e, const std::function<Expr(const Expr&)>& change);

/// Replaces subexpressions, usually variables, all at once.
Expr substitute(const Expr& e, Substitution replacements);
inline Expr substitute(const Expr& e, const Expr& from, const Expr& to) {
  return substitute(e, {{from, to}});
}
Exprs substitute(const Exprs& list, const Substitution& replacements);
/// Pairs `from[i]` with `to[i]`, skipping constants in `from`.
Substitution pair_up(const Exprs& from, const Exprs& to);

/// `base + stride * var`, where neither mentions `var`.
struct Linear {
  Expr base, stride;
};
std::optional<Linear> linear_in(const Expr& index, const Expr& var);
/// The same in the number of the lane, where the base and the stride must be scalars.
std::optional<Linear> along_lanes(const Expr& index, int lanes);
/// Whether a stride is 1, or else 0 where an open size turns out to be broadcast.
inline bool is_unit(const Expr& stride) { return stride->bounds.lo >= 0 && stride->bounds.hi == 1; }
inline bool is_contiguous(const Expr& index, const Expr& var) {
  std::optional<Linear> line = linear_in(index, var);
  return line && is_unit(line->stride);
}

/// The lanes of a vector of indices, if they are all constants.
std::optional<std::vector<int64_t>> constant_lanes(const Expr& indices);

/// A typical value of a size, for choices that affect only speed.
int64_t estimate(const Expr& size);

/// The row-major offset of `index` in `shape`, and back.
Expr flatten(const Exprs& index, const Exprs& shape);
Exprs unflatten(Expr offset, const Exprs& shape);

}  // namespace ferrule::arith
