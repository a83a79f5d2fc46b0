#pragma once

// The innermost loop of every matmul and convolution on a CPU: a few rows by a few vectors of sums, in
// registers.

#include "loop/builder.h"
#include "target/target.h"
#include "te/tensor.h"

namespace ferrule::kernels {

inline constexpr int64_t cache_line = 64;

/// The most rows that the registers hold for this many vectors.
int64_t most_tile_rows(int64_t vectors, const Target& target);
/// For one step of the depth, whichever is slowest: the FMAs, the loads, or one sum's latency.
double cycles_per_step(int64_t rows, int64_t vectors, const Target& target);
/// The columns of each vector in a row of `count` columns.
arith::Exprs vectors_across(int64_t count, int64_t lanes);

struct Tile {
  static constexpr int64_t unrolled_steps = 4;

  DType dtype;  ///< Of the sums.
  int64_t height, width;
  arith::Exprs depth;  ///< Nested loops of steps.

  /// The loads for one step. If they are narrower than the sums, each is the first of a run, as for
  /// `arith::dot`.
  std::function<arith::Expr(int64_t row, const te::Index& k)> left;
  std::function<arith::Expr(const te::Index& k, const arith::Expr& column)> right;
  /// If set, is called once for every `unrolled_steps`, with a number that counts up from 0.
  std::function<void(const arith::Expr& round)> meanwhile;

  /// Gives the sums, as the vectors of one row after another.
  arith::Exprs multiply(loop::Builder& b, const Target& target) const;
};

}  // namespace ferrule::kernels
