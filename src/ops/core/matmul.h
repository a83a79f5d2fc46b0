#pragma once

#include "ops/core/common.h"

namespace ferrule::ops {

/// Multiplies the matrices in the last two axes, and broadcasts the axes before them.
struct Matmul {
  static constexpr const char* name = "matmul";
  static constexpr Fusion fusion = Fusion::Contraction;
  static void fields(auto&& /*f*/) {}

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

/// The sum of `a * b` over `extents`, for the pair that `factors` gives.
Expr sum_of_products(const Exprs& extents, const std::function<std::pair<Expr, Expr>(const Index&)>& factors);

}  // namespace ferrule::ops
