#include "support/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace ferrule {

uint64_t hash_bytes(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.empty() ? "" : bytes.data(), bytes.size(), seed);
}

uint64_t hash_pieces(const std::function<std::string_view()>& next) {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  for (std::string_view piece; !(piece = next()).empty();)
    XXH3_64bits_update(&state, piece.data(), piece.size());
  return XXH3_64bits_digest(&state);
}

}  // namespace ferrule
