#pragma once

// Besides the casts and `where`, each arithmetic operation of `arith` is a broadcasting operator, mostly of
// the same name: `add`, `exp`, `lt`. See the table in elementwise.cc.

#include "ops/core/common.h"

namespace ferrule::ops {

struct Cast {
  static constexpr const char* name = "cast";
  static constexpr Fusion fusion = Fusion::Elementwise;
  DType to = DType::Unknown;
  static void fields(auto&& f) { f("to", &Cast::to); }

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

/// Gives an f32 result the 16-bit dtype that its source declares. Unlike a cast, it need not round for the
/// operators that come after it.
struct Declare : Cast {
  static constexpr const char* name = "float.declare";
};

/// The same bits, as another dtype of the same width.
struct Bitcast : Cast {
  static constexpr const char* name = "bitcast";

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

}  // namespace ferrule::ops
