#pragma once

#include "arith/expr.h"

namespace ferrule::loop {

/// If `e` is a call that a CPU leaves to the C library, a formula for it. That may call simpler functions.
std::optional<arith::Expr> portable_formula(const arith::Expr& e);

}  // namespace ferrule::loop
