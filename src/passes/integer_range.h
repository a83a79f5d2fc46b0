#pragma once

#include "ops/compose.h"

namespace ferrule::passes {

/// Bounds on the elements of a tensor of whole numbers, whatever its dtype. They follow from the constants,
/// dtypes, masks, shifts and offsets that it is made from. Nothing if it may hold other numbers, or no bounds
/// can be found.
std::optional<arith::Interval> integer_range(const ops::Value& x);

/// Levels as `quant.quantize` is written out: `clamp(whole + zero, lowest, highest)`, all still in floats.
struct Rounding {
  ops::Value whole;
  double zero = 0, lowest = 0, highest = 0;
};

/// Nothing unless `x` is such a clamp.
std::optional<Rounding> as_rounding(const ops::Value& x);

/// The largest magnitude that a column of these weights can give as a sum of products with numbers in
/// `factors`.
int64_t largest_sum(const ops::Value& weights, const Ints& summed_axes, arith::Interval factors);

inline bool lies_within(const std::optional<arith::Interval>& range, int64_t low, int64_t high) {
  return range && low <= range->lo && range->hi <= high;
}

}  // namespace ferrule::passes
