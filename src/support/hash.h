#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace ferrule {

/// XXH3, which the artifact format relies on.
uint64_t hash_bytes(std::string_view bytes, uint64_t seed = 0);
/// The same for the pieces that `next` gives, up to an empty one.
uint64_t hash_pieces(const std::function<std::string_view()>& next);

constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  uint64_t mixed = (seed ^ (seed >> 29) ^ 0x9E3779B97F4A7C15) * 0xBF58476D1CE4E5B9 + value;
  return (mixed ^ (mixed >> 32)) * 0x94D049BB133111EB;
}

}  // namespace ferrule
