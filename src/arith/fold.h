#pragma once

#include "arith/expr.h"

namespace ferrule::arith {

/// The value of `op` on constants, in `dtype`, as a kernel would compute it (a transcendental function may
/// differ in the last place). Nothing for operations that are not arithmetic.
std::optional<Expr> fold(Op op, DType dtype, const Exprs& constants);

}  // namespace ferrule::arith
