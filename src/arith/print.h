#pragma once

#include <functional>
#include <string_view>

#include "arith/expr.h"

namespace ferrule::arith {

/// The name under which `op` is written as a function: `min`, `exp`.
std::string_view name_of(Op op);

/// The arithmetic operation with this name, and how many operands it takes.
std::optional<std::pair<Op, size_t>> op_named(std::string_view name);

/// Infix where that is unambiguous, else function calls. A dtype's name converts to it: `f32(n)`.
std::string to_string(const Expr& e);
std::string to_string(const Expr& e, const std::function<std::string(const Expr& var)>& name_var);

/// A constant without its dtype, in the fewest digits that read back exactly.
std::string literal(const Expr& constant);

}  // namespace ferrule::arith
