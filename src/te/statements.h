#pragma once

// A script taken apart: each assignment to an array, with its own copy of the loops around it.

#include "te/operation.h"

namespace ferrule::te {

struct Statement {
  Exprs loops;  ///< Outermost first.
  std::vector<Mark> marks;
  Exprs guards;        ///< It runs where all hold.
  Expr target, value;  ///< With the script's variables put in.
  std::string name;
  /// If set, the element is given this value in the first iteration that reaches it.
  Expr initial;

  Tensor array() const { return Tensor::read_by(target); }
  /// All that it reads or writes.
  Exprs expressions() const;
};

/// The arrays that the steps assign to.
Tensors arrays_written(const Steps& steps);

/// Statements that do what the steps do, if each runs to its end before the next starts. Nothing if that
/// cannot be proved.
std::optional<std::vector<Statement>> separate(const Steps& steps);

}  // namespace ferrule::te
