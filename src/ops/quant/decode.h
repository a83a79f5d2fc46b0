#pragma once

// Weights as a compiled model stores them: no wider than their source has them.

#include "ops/compose.h"
#include "ops/core/common.h"

namespace ferrule::ops {

/// From stored numbers to those that a kernel computes with. It is never folded into a constant that a kernel
/// reads: it becomes a part of that kernel.
///
/// The operands are the levels, and then perhaps the others of `quant.dequantize`. Those have the levels'
/// rank. Without them, it is a cast.
struct Decode {
  static constexpr const char* name = "quant.decode";
  static constexpr Fusion fusion = Fusion::Injective;
  /// A kernel's unrolled steps then share one load.
  static constexpr int64_t levels_per_word = 4;

  DType to = DType::F32;
  Exprs shape;  ///< Of the decoded levels.
  /// If 2 or 4, each element of the first operand holds four levels of that many bits, which follow one
  /// another along `word_axis`, the first in the lowest bits. They are signed if its dtype is.
  int64_t bits = 0, word_axis = 0;
  int64_t block = 0, block_axis = 0;
  Ints order;  ///< If given, they are then transposed by it.
  static void fields(auto&& f) {
    f("to", &Decode::to);
    f("shape", &Decode::shape);
    f("bits", &Decode::bits);
    f("word_axis", &Decode::word_axis);
    f("block", &Decode::block);
    f("block_axis", &Decode::block_axis);
    f("order", &Decode::order);
  }

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

/// For each byte of the first operand, taken as unsigned, that one of the second's 256 elements.
struct LookUp {
  static constexpr const char* name = "quant.look_up";
  static constexpr Fusion fusion = Fusion::Elementwise;
  static constexpr int64_t levels = 256;
  static void fields(auto&& /*f*/) {}

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

/// Packs levels of 2 or 4 bits into the words that `Decode` takes.
Value pack_levels(const Value& levels, int64_t bits, int64_t axis);

/// Splits each u8 along the last axis into unsigned levels of 2, 4 or 8 bits, the lowest first.
Value unpack_bytes(const Value& bytes, int64_t bits);

}  // namespace ferrule::ops
