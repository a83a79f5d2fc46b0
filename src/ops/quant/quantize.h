#pragma once

// Linear quantisation: a real number is `(level - zero) * scale`.

#include "ops/compose.h"

namespace ferrule::ops {

/// The operands after the first are a scale and, if it is not 0, a zero point. They broadcast against it.
struct Quantization {
  int64_t bits = 0;  ///< Of a level, if it has fewer than its dtype.
  /// If `block` is positive, the scale and the zero point have one element for that many along `axis`.
  int64_t axis = 0, block = 0;
  static void fields(auto&& f) {
    f("bits", &Quantization::bits);
    f("axis", &Quantization::axis);
    f("block", &Quantization::block);
  }

  /// A scale or a zero point, ready to broadcast against `x`.
  Value spread(const Value& parameter, const Value& x) const;
};

/// From levels to real numbers of the scale's dtype. Only the low `bits` of an integer level count.
/// A fourth operand is an offset, which is laid out like the scale and is added at the end.
struct Dequantize : Quantization {
  static constexpr const char* name = "quant.dequantize";

  Value formula(const Values& operands) const;
  /// `zero` may be null.
  Value operator()(const Value& levels, const Value& scale, const Value& zero) const;
};

/// From real numbers to the nearest integer levels of dtype `to`. Halves go to the even side, and it
/// saturates.
struct Quantize : Quantization {
  static constexpr const char* name = "quant.quantize";
  DType to = DType::U8;
  static void fields(auto&& f) {
    f("to", &Quantize::to);
    Quantization::fields(f);
  }

  Value formula(const Values& operands) const;
  /// `zero` may be null.
  Value operator()(const Value& x, const Value& scale, const Value& zero) const;
};

/// Its operand. But a matmul of it with quantised weights may first round each block of a row to 8 bits.
struct AllowRounding {
  static constexpr const char* name = "quant.allow_rounding";
  static void fields(auto&& /*f*/) {}

  static Value formula(const Values& operands) { return require_float(operands[0]); }
};

/// The levels that the low `bits` of these integers stand for. With 0, all their bits count.
Value low_bits(const Value& levels, int64_t bits);

/// Levels less their zero point, which may be null. It is an i32 if both are integers, so products of it are
/// exact.
Value centred(const Value& levels, const Value& zero);

struct Quantized {
  Value levels, scale, zero;
};

/// In u8, with the one scale and zero point that just cover `x` and 0.
Quantized quantize_to_fit(const Value& x);

}  // namespace ferrule::ops
