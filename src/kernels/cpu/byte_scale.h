#pragma once

// The scale at which some f32 just fit signed bytes, for the kernels that find it as the model runs.

#include "loop/builder.h"

namespace ferrule::kernels {

struct ByteScale {
  static constexpr int64_t highest_level = 127;

  /// As an i32. Those are ordered as magnitudes are, and a NaN comes last. It then spoils the scale.
  static arith::Expr magnitude(const arith::Expr& x) {
    return bitcast(DType::I32, apply(arith::Op::Abs, {x}));
  }

  /// From a vector of magnitudes that has the largest among them.
  ByteScale(loop::Builder& b, const arith::Expr& magnitudes) {
    auto number = [](double value) { return arith::real(DType::F32, value); };
    arith::Expr peak = b.let("peak", bitcast(DType::F32, reduce_lanes(arith::Op::Max, magnitudes)));
    scale = b.let("scale", peak * number(1.0 / highest_level));
    inverse = b.let("inverse", number(highest_level) / max(peak, number(0x1p-120)));
  }

  arith::Expr scale, inverse;
};

}  // namespace ferrule::kernels
