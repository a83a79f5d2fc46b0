#pragma once

// The matrices of Winograd's algorithm.

#include "te/tensor.h"

namespace ferrule::kernels {

using Matrix = std::vector<std::vector<double>>;

/// `m * terms`. The points come in pairs of opposite sign, whose rows or columns share most of their work.
arith::Exprs times(Matrix m, arith::Exprs terms);

/// For one axis: `tile = output * ((weights * filter) .* (input * patch)) / divisor`.
struct ToomCook {
  Matrix input, weights, output;
  int64_t divisor = 1;

  /// If `is_exact`, the matrices hold only whole numbers. Otherwise the divisor is 1.
  ToomCook(int64_t tile, int64_t taps, bool is_exact);
  /// Whether there are matrices for patches with this side.
  static bool offers(int64_t side, bool is_exact);

  /// For a patch and a filter of white noise: the energy of all the products, over that of one result.
  double gain() const;
};

/// One of those matrices for the rows of a patch, and one for its columns.
struct PatchTransform {
  Matrix down, across;

  /// Their Kronecker product, which transforms both axes at once.
  arith::Exprs elements(DType dtype) const;
  /// Divides each row by its first factor that is not 0. Gives what each component must then be multiplied
  /// by.
  arith::Exprs take_out_scales(DType dtype);
  /// The largest magnitude in a transformed patch, whose elements were in this range.
  int64_t reach(const arith::Interval& range) const;
  /// The formula for one element of a transformed patch.
  arith::Expr component(
      DType dtype, const arith::Expr& number,
      const std::function<arith::Expr(const arith::Expr& row, const arith::Expr& column)>& patch) const;
};

}  // namespace ferrule::kernels
