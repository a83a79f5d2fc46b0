#pragma once

#include "runtime/objects.h"

namespace ferrule::driver {

struct Comparison {
  bool is_close = true;
  double error = 0;  ///< Relative, in the L2 norm. Infinite for a difference that is not one of rounding.
  std::string how = "equal";
};

/// The worst of the tensors in two values. Floats may differ by `tolerance`, whose default suits each dtype.
/// Shapes, integers, NaNs and infinities must be the same. Functions and references are passed over.
Comparison compare(const runtime::Value& got, const runtime::Value& want, std::optional<double> tolerance);

}  // namespace ferrule::driver
