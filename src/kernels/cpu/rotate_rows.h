#pragma once

// Rounds rows to bytes when a few of their elements are far larger than the rest, as in a transformer.
//
// Hadamard's transform makes each element of a block the sum of them all, with a pattern of signs. That
// spreads an outlier over the block, and leaves numbers of nearly one size, which suit evenly spaced levels.
// Applied twice, it multiplies by the block's length, so a matmul's weights can undo it.

#include "kernels/group.h"
#include "ops/compose.h"

namespace ferrule::kernels {

/// Takes rows `x`, and a `shift` and a `gain` for each channel. Transforms `(x - shift) * gain`, and rounds
/// each row with a scale of its own. The result's u8 rows hold the levels, and then the bytes of that f32.
struct RotateRows {
  static constexpr const char* name = "quant.rotate_rows";
  static constexpr ir::Fusion fusion = ir::Fusion::Opaque;
  static constexpr int64_t shortest_block = 16, longest_block = 128, zero = 128;
  static void fields(auto&& /*f*/) {}

  /// 0 if such rows cannot be rotated.
  static int64_t block_for(int64_t channels);

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  void emit(loop::Builder& b, const te::Tensors& x, const Expr& out) const;

  struct Rounded {
    ops::Value levels, scales;
  };
  static Rounded apply(const ops::Value& x, const ops::Value& shift, const ops::Value& gain);
};

}  // namespace ferrule::kernels
