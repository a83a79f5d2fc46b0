// A warp's 32 lanes: sets of them, and the values that they hold.

#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>

namespace emulator {

constexpr int warp_size = 32;

/// A bit for each lane.
using Lanes = uint32_t;
constexpr Lanes all_lanes = ~Lanes{0};

constexpr bool has(Lanes lanes, int lane) { return (lanes >> lane & 1) != 0; }

template <class Visit>
[[gnu::always_inline]] inline void for_each_lane(Lanes lanes, Visit visit) {
  if (lanes == all_lanes) {
    // The common case is a counted loop, which can be unrolled.
#pragma GCC unroll 4
    for (int lane = 0; lane < warp_size; ++lane) visit(lane);
    return;
  }
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

/// One register of a warp. Whatever its type, a value is extended to 64 bits when it is written and cut to
/// size when it is read, which is just what PTX asks of a register that is wider than its instruction's type.
struct alignas(64) Values : std::array<uint64_t, warp_size> {};

template <class T>
constexpr int bits_in = std::is_same_v<T, bool> ? 1 : 8 * sizeof(T);

template <class T>
T from_bits(uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if constexpr (std::is_same_v<T, double>) return std::bit_cast<double>(bits);
  return static_cast<T>(std::is_same_v<T, bool> ? bits & 1 : bits);
}

template <class T>
uint64_t to_bits(T value) {
  if constexpr (std::is_same_v<T, float>) return std::bit_cast<uint32_t>(value);
  if constexpr (std::is_same_v<T, double>) return std::bit_cast<uint64_t>(value);
  return static_cast<uint64_t>(value);
}

/// `count` is from 1 to 64.
constexpr uint64_t low_bits(int count) { return ~uint64_t{0} >> (64 - count); }

}  // namespace emulator
