#pragma once

#include "ops/compose.h"

namespace ferrule::passes {

/// Bounds on the elements of a tensor of whole numbers, whatever its dtype. They follow from the constants,
/// dtypes, masks, shifts and offsets that it is made from. Nothing if it may hold other numbers, or no bounds
/// can be found.
std::optional<arith::Interval> integer_range(const ops::Value& x);

inline bool lies_within(const std::optional<arith::Interval>& range, int64_t low, int64_t high) {
  return range && low <= range->lo && range->hi <= high;
}

}  // namespace ferrule::passes
