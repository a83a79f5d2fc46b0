#pragma once

#include "ops/core/common.h"

namespace ferrule::ops {

/// Gives its operand, but is not folded. It runs once, when the model is loaded, and so does all that follows
/// from it and from constants alone. That keeps what is larger than its source out of the file.
struct AtLoad {
  static constexpr const char* name = "weights.at_load";
  static constexpr Fusion fusion = Fusion::Opaque;
  static void fields(auto&& /*f*/) {}

  TensorInfo infer(TypeContext& ctx) const { return ctx[0]; }
  void emit(loop::Builder& b, const Tensors& x, const Expr& out) const;
};

}  // namespace ferrule::ops
