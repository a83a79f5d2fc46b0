// Binary floats of any width, and rounding into them.

#pragma once

#include "lanes.h"

namespace emulator {

enum class Rounding : uint8_t { NearestEven, TowardZero, Down, Up, NearestAway };

struct FloatFormat {
  int exponent_bits, fraction_bits;

  /// The bits of `±significand * 2^exponent`, rounded once.
  uint64_t encode(bool is_negative, uint64_t significand, int exponent, Rounding rounding) const;
  /// Every NaN becomes the canonical one, which has all its bits set but the sign.
  uint64_t encode(double value, Rounding rounding) const;
};

constexpr FloatFormat f16_format{5, 10}, bf16_format{8, 7}, tf32_format{8, 10}, f32_format{8, 23},
    f64_format{11, 52};
/// A tf32 lies in its register as an f32 does.
constexpr int tf32_padding = f32_format.fraction_bits - tf32_format.fraction_bits;

inline float widen_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline float widen_f16(uint16_t bits) {
  uint32_t sign = (bits & 0x8000U) << 16, magnitude = (bits & 0x7FFFU) << 13;
  // Scaling corrects the exponent's bias, and serves for subnormals too.
  auto finite = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F);
  return std::bit_cast<float>(sign | finite | ((bits & 0x7C00) == 0x7C00 ? 0x7F800000 : 0));
}

}  // namespace emulator
