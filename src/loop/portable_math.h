#pragma once

#include "arith/expr.h"

namespace ferrule::loop {

/// If `e` calls a function of the C library, a formula for it. That may call simpler functions.
std::optional<arith::Expr> portable_formula(const arith::Expr& e);

/// `pow(x, y)`, given that of `|x|`.
arith::Expr with_sign_of_power(const arith::Expr& x, const arith::Expr& y, const arith::Expr& magnitude);

}  // namespace ferrule::loop
