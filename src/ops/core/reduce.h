#pragma once

#include "ops/core/common.h"

namespace ferrule::ops {

/// Combines along `axes`, which stay in the result with size 1.
struct Reduce {
  static constexpr const char* name = "reduce";
  static constexpr Fusion fusion = Fusion::Reduction;
  std::string combine = "add";
  Ints axes;  ///< In increasing order.
  static void fields(auto&& f) {
    f("combine", &Reduce::combine);
    f("axes", &Reduce::axes);
  }

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

struct Softmax {
  static constexpr const char* name = "softmax";
  static constexpr Fusion fusion = Fusion::Reduction;
  int64_t axis = -1;
  static void fields(auto&& f) { f("axis", &Softmax::axis); }

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

}  // namespace ferrule::ops
