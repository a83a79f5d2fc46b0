#pragma once

// The innermost loop of every matmul and convolution on a CPU: a few rows by a few vectors of sums, in
// registers.

#include "loop/builder.h"
#include "target/target.h"
#include "te/tensor.h"

namespace ferrule::kernels {

/// How a tile takes the terms of its sums.
struct Terms {
  /// If more than 1, that many of each operand fill a word and make one step. The sums are then i32, or f32
  /// for bf16.
  int64_t interleave = 1;
  /// One operand is u8 and the other i8, and every two neighbouring products are known to add up within 16
  /// bits.
  bool in_pairs = false;
  /// A step is two words, and takes two rows by two columns, as `arith::dot_square` does.
  bool in_squares = false;
  /// The matrix unit takes them, many steps at a time. The panels are then padded to a whole number of those
  /// rounds.
  bool by_matrices = false;
  /// The terms are f32, and those of a step lie in neighbouring lanes, which are added up at the end. A few
  /// columns then fill whole vectors, and each load of the left operand serves more FMAs.
  bool in_lanes = false;
  static void fields(auto&& f) {
    f("interleave", &Terms::interleave);
    f("in_pairs", &Terms::in_pairs);
    f("in_squares", &Terms::in_squares);
    f("by_matrices", &Terms::by_matrices);
    f("in_lanes", &Terms::in_lanes);
  }

  int64_t lanes_per_column() const { return in_lanes ? interleave : 1; }

  DType sum_of(DType operand) const {
    return interleave == 1 ? operand : is_float(operand) ? DType::F32 : DType::I32;
  }
};

/// Adds `factor` times the products of a word of u8 and one of i8, which must fit 16 bits in pairs.
arith::Expr dot_in_pairs(const arith::Expr& unsigned_word, const arith::Expr& signed_word, int64_t factor,
                         const arith::Expr& sum);

/// The most rows that the registers hold for this many vectors.
int64_t most_tile_rows(int64_t vectors, const Target& target, const Terms& terms = {});
/// For one step of the depth, whichever is slowest: the FMAs, the loads, or one sum's latency.
double cycles_per_step(int64_t rows, int64_t vectors, const Target& target);
/// The columns of each vector in a row of `count` columns.
arith::Exprs vectors_across(int64_t count, int64_t lanes);

struct Tile {
  static constexpr int64_t unrolled_steps = 4;

  DType dtype;  ///< Of the sums.
  int64_t height, width;
  arith::Exprs depth;  ///< Nested loops of steps.
  Terms terms;

  /// The loads for one step. If they are narrower than the sums, each is the first of a run, as for
  /// `arith::dot`. With terms in lanes, the left one is too, and the right one's columns count lanes.
  std::function<arith::Expr(int64_t row, const te::Index& k)> left;
  std::function<arith::Expr(const te::Index& k, const arith::Expr& column)> right;
  /// If set, gives what a vector of sums starts from, in place of 0.
  std::function<arith::Expr(int64_t row, const arith::Expr& column)> start;
  /// If set, writes what must be done before a step's loads.
  std::function<void(const te::Index& k)> prepare;
  /// If set, is called once for every `unrolled_steps`, with a number that counts up from 0.
  std::function<void(const arith::Expr& round)> meanwhile;

  /// Gives the sums, as the vectors of one row after another.
  arith::Exprs multiply(loop::Builder& b, const Target& target) const;

 private:
  using Sums = arith::Exprs::const_iterator;
  void add_by_rows(loop::Builder& b, const te::Index& k, const arith::Exprs& columns, Sums sum) const;
  /// A last row with no partner is taken twice.
  void add_by_squares(loop::Builder& b, const te::Index& k, Sums sum) const;
  arith::Exprs rows_of_squares(const arith::Exprs& squares) const;
  /// Each row keeps half as many vectors, rounded up.
  arith::Exprs add_neighbours(const arith::Exprs& sums) const;
};

}  // namespace ferrule::kernels
