#pragma once

// The inverse of `Stage::unfold`: from loops that someone has tiled by hand, back to a formula's axes.

#include "te/stage.h"

namespace ferrule::te {

struct Unwound {
  Exprs axes;                  ///< One for each axis of the array.
  arith::Substitution values;  ///< Of each loop, in terms of those and of `others`.
  Exprs others;                ///< What is left of the loops, on which the element does not depend.
  std::vector<Stage::Relation> relations;  ///< The splits and fusions that make the loops from the axes.
  bool is_exact = true;                    ///< Whether a stage can have those relations.
};

/// Nothing unless the loops reach each element of an array of this shape through `index`, and for just one
/// value of those that it mentions. An iteration is skipped unless the `guards` hold.
std::optional<Unwound> unwind(const Exprs& loops, const Exprs& index, const Exprs& shape,
                              const Exprs& guards);

}  // namespace ferrule::te
