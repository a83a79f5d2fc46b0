#pragma once

#include "runtime/objects.h"

namespace ferrule::driver {

struct Comparison {
  bool is_close = true;
  /// Relative, in the L2 norm. Infinite only for another type or shape, or a NaN or an infinity out of place.
  double error = 0;
  std::string how = "equal";

  bool is_worse_than(const Comparison& other) const {
    return std::pair(!is_close, error) > std::pair(!other.is_close, other.error);
  }
  /// Whether this difference is of the order of `later_error`, and so may be where that comes from.
  bool accounts_for(double later_error) const;
};

/// The worst of the tensors in two values. Floats may differ by `tolerance`, whose default suits each dtype.
/// Shapes, integers, NaNs and infinities must be the same. Functions and references are passed over.
Comparison compare(const runtime::Value& got, const runtime::Value& want, std::optional<double> tolerance);

}  // namespace ferrule::driver
