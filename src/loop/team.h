#pragma once

#include "loop/builder.h"

namespace ferrule::loop {

/// Divides a block of a GPU's threads into teams. A thread's rank in its own is `thread / stride % size`.
struct Team {
  int size = 1, stride = 1;

  Expr rank(const Builder& b) const { return b.thread() / stride % size; }
};

using Combine = std::function<Exprs(const Exprs& left, const Exprs& right)>;

/// Combines the variables `totals` over each team, and gives all its members the same results. The whole
/// block must take part. Threads of one subgroup shuffle, and others go through shared memory.
void all_reduce(Builder& b, Team team, const Exprs& totals, const Combine& combine);

/// The unsigned integer with the bits of `value`, and back from one that may be wider.
Expr to_bits(const Expr& value);
Expr from_bits(DType dtype, const Expr& bits);
DType unsigned_like(DType dtype);
/// The word that holds two 16-bit values.
Expr pack_halves(const Expr& low, const Expr& high);

}  // namespace ferrule::loop
