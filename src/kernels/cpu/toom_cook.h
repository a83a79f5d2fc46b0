#pragma once

// The matrices of Winograd's algorithm.

#include "te/tensor.h"

namespace ferrule::kernels {

using Matrix = std::vector<std::vector<double>>;

/// For one axis: `tile = output * ((weights * filter) .* (input * patch))`.
struct ToomCook {
  Matrix input, weights, output;

  ToomCook(int64_t tile, int64_t taps);
  /// Whether there are matrices for patches with this side.
  static bool offers(int64_t side);

  /// For a patch and a filter of white noise: the energy of all the products, over that of one result.
  double gain() const;
};

/// One of those matrices for the rows of a patch, and one for its columns.
struct PatchTransform {
  Matrix down, across;

  /// Their Kronecker product, which transforms both axes at once.
  arith::Exprs elements() const;
  /// The formula for one element of a transformed patch.
  arith::Expr component(
      const arith::Expr& number,
      const std::function<arith::Expr(const arith::Expr& row, const arith::Expr& column)>& patch) const;
};

}  // namespace ferrule::kernels
