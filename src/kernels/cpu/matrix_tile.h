#pragma once

// The innermost loop of a matmul or a convolution on a CPU's matrix unit: up to two by two registers of sums,
// each of 16 rows and 16 columns.

#include "kernels/cpu/tile.h"

namespace ferrule::kernels {

/// How many steps a panel has, for a sum of so many terms. Those beyond the terms are 0.
arith::Expr steps_in_panel(const arith::Expr& depth, const Terms& terms);

class MatrixTile {
 public:
  static constexpr int64_t most_rows = 2 * loop::Tiles::side, most_columns = 2 * loop::Tiles::side;

  /// Shapes the registers for tiles of at most `height` rows, and for panels of this many steps.
  MatrixTile(loop::Builder& b, const arith::Expr& height, const arith::Expr& steps);

  /// The steps that one instruction takes.
  int64_t round_length() const { return tiles_.steps->value; }

  /// In memory. It must have room for `most_rows`, whatever the height.
  struct Matrix {
    arith::Expr buffer, start, stride;
  };
  /// `right` has a row for each step, and `columns` is 16 or 32. `meanwhile` is called in each round.
  void multiply(const Matrix& left, const Matrix& right, const Matrix& sums, int64_t columns,
                const std::function<void(const arith::Expr& round)>& meanwhile) const;

 private:
  loop::Builder& b_;
  loop::Tiles tiles_;
  arith::Expr has_lower_half_, rounds_;
};

}  // namespace ferrule::kernels
