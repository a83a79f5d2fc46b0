#pragma once

#include <string_view>

#include "arith/expr.h"

namespace ferrule::te {

/// How a loop runs. From `BlockX` on, it is bound to an axis of a GPU's grid.
enum class Mark : uint8_t {
  Serial,
  Vectorized,
  Unrolled,
  Parallel,
  BlockX,
  BlockY,
  BlockZ,
  ThreadX,
  ThreadY,
  ThreadZ
};

constexpr bool is_bound(Mark mark) { return mark >= Mark::BlockX; }
constexpr bool is_thread(Mark mark) { return mark >= Mark::ThreadX; }
/// `unrolled`, `threadIdx.x`.
std::string to_string(Mark mark);
/// Takes the names of the marks from `first` on.
Mark mark_named(std::string_view name, Mark first = Mark::Serial);
/// What stands for the position along a bound axis, in a store predicate.
const arith::Expr& coordinate_of(Mark mark);

}  // namespace ferrule::te
