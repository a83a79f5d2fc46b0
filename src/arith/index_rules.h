#pragma once

#include "arith/expr.h"

namespace ferrule::arith {

/// The canonical form of `op` on index expressions, or nothing if it has none.
std::optional<Expr> simplify_index(Op op, const Exprs& args);

}  // namespace ferrule::arith
