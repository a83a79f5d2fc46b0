#pragma once

#include "ir/builder.h"

namespace ferrule::ir {

/// Adds the steps of `body` to a builder, with `operands` for its `params`, and gives an atom or a `Tuple` of
/// such. It may hold operator calls, tuples, `require`, and a `narrow` of integers to a shape of new sizes.
Expr replay(Builder& b, const Expr& body, const Exprs& params, const Exprs& operands);

/// The atoms in what `replay` gave, from left to right.
Exprs leaves_of(const Expr& result);

}  // namespace ferrule::ir
