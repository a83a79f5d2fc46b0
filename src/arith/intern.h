#pragma once

#include "arith/expr.h"

namespace ferrule::arith {

/// Index arithmetic stays far below this. A constant beyond it is treated as data.
inline constexpr int64_t index_limit = int64_t{1} << 50;

/// The one node with this operation, dtype, operands, value and payload, exactly as given. For this
/// folder only: elsewhere `apply` builds expressions, and simplifies them.
Expr intern(Node node);

Interval operator+(Interval a, Interval b);
Interval operator*(Interval a, Interval b);

int64_t floor_div(int64_t a, int64_t b);
inline int64_t floor_mod(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }

}  // namespace ferrule::arith
