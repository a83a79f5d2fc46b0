#include "float_formats.h"

#include <algorithm>
#include <cmath>

namespace emulator {
namespace {

/// Whether to add one to the magnitude `kept`, given the bits that were dropped as a fraction of 2^64.
bool rounds_away(Rounding rounding, bool is_negative, uint64_t kept, uint64_t dropped) {
  constexpr uint64_t half = uint64_t{1} << 63;
  switch (rounding) {
    case Rounding::NearestEven: return dropped > half || (dropped == half && kept % 2 == 1);
    case Rounding::NearestAway: return dropped >= half;
    case Rounding::Down: return dropped != 0 && is_negative;
    case Rounding::Up: return dropped != 0 && !is_negative;
    case Rounding::TowardZero: break;
  }
  return false;
}

}  // namespace

uint64_t FloatFormat::encode(bool is_negative, uint64_t significand, int exponent, Rounding rounding) const {
  uint64_t sign = static_cast<uint64_t>(is_negative) << (exponent_bits + fraction_bits);
  if (significand == 0) return sign;
  int zeros = std::countl_zero(significand), bias = (1 << (exponent_bits - 1)) - 1;
  significand <<= zeros;
  int leading = exponent + 63 - zeros;
  if (leading > bias) {
    uint64_t largest = (low_bits(exponent_bits) << fraction_bits) - 1;
    return sign | (largest + (rounds_away(rounding, is_negative, largest, UINT64_MAX) ? 1 : 0));
  }

  int scale = std::max(leading, 1 - bias), shift = 63 - fraction_bits + scale - leading;
  uint64_t kept = shift < 64 ? significand >> shift : 0;
  uint64_t dropped = shift <= 64 ? significand << (64 - shift) : 1;
  if (rounds_away(rounding, is_negative, kept, dropped)) ++kept;
  // The leading one carries into the exponent, as does a fraction that was rounded up to the next power of
  // two.
  return sign | ((static_cast<uint64_t>(scale + bias - 1) << fraction_bits) + kept);
}

uint64_t FloatFormat::encode(double value, Rounding rounding) const {
  if (std::isnan(value)) return low_bits(exponent_bits + fraction_bits);
  uint64_t fraction = to_bits(value) & low_bits(52), biased = to_bits(value) >> 52 & low_bits(11);
  uint64_t significand = biased == 0 ? fraction : fraction | uint64_t{1} << 52;
  // An infinity reads as 2^1024, which overflows to an infinity unless it is rounded inwards.
  return encode(std::signbit(value), significand, std::max(static_cast<int>(biased), 1) - 1075,
                std::isinf(value) ? Rounding::NearestEven : rounding);
}

}  // namespace emulator
