#pragma once

// A GPU moves 16 bytes as quickly as 4. So a thread takes a *run* of neighbouring elements, and the back end
// joins their accesses into wide ones. It can do that only for accesses with no branch between them.

#include <bit>
#include <numeric>

#include "kernels/group.h"

namespace ferrule::kernels::gpu {

inline constexpr int warp_size = 32, widest_access = 16;

/// The least power of two that is at least `wanted`, but within `least` and `most`.
inline int power_of_two_for(int64_t wanted, int64_t least, int64_t most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp(wanted, least, std::max(least, most))));
}

/// The longest run that divides `extent`, for a `most` that is a power of two.
int run_length(const Expr& extent, int64_t most);
/// The same for one access of `dtype`, up to 8 elements.
int run_length(const Expr& extent, DType dtype);

/// `count` expressions, one for each number.
inline Exprs unrolled(int64_t count, const std::function<Expr(int64_t)>& each) {
  return map(iota(0, count), each);
}

inline Expr sum_of(const Exprs& terms) { return std::accumulate(terms.begin() + 1, terms.end(), terms[0]); }

// For `all_reduce`.
Exprs add_each(const Exprs& left, const Exprs& right);
/// It may pass over a NaN, which in a softmax reaches the total anyway.
Exprs larger_of_each(const Exprs& left, const Exprs& right);

/// `position` as a variable, or the last that there is. A thread that is past the end then needs no branch
/// until it stores.
Expr clamped(loop::Builder& b, const Expr& position, const Expr& extent);

/// A block's coordinates, as variables.
Index place_in_grid(loop::Builder& b, const Expr& block, const Exprs& grid);

/// Computes the values here, with one branch for each condition that several of them share.
Exprs compute_together(loop::Builder& b, const Exprs& values);

/// Elements that a thread stores if they are inside the result.
struct ResultRun {
  Expr is_inside;
  std::vector<Group::Finished> elements;
};

/// Computes them all before it stores any, so that their loads overlap.
void store_runs(loop::Builder& b, const Expr& buffer, const std::vector<ResultRun>& runs);

}  // namespace ferrule::kernels::gpu
