#pragma once

#include "import/node.h"

namespace ferrule::import {

/// The distinct rows of a matrix, as vectors of i64.
struct Distinct {
  Value first;    ///< Where each first appears.
  Value numbers;  ///< For each row of the matrix, which of them it is.
  Value counts;
};

struct DistinctOptions {
  bool sorts = false;  ///< Otherwise they are in the order of first appearance.
  bool merges_nans = false;
};

Distinct find_distinct(const Value& rows, DistinctOptions options);

}  // namespace ferrule::import
