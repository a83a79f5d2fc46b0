#pragma once

// What the generators may be told, where they would otherwise go by their model of the target. No choice
// changes a result beyond its rounding, and 0 leaves one to the model.

#include <cstdint>

namespace ferrule::kernels {

struct Tiling {
  int64_t tile_rows = 0;    ///< In registers. It is cut down to what they hold.
  int64_t block_tiles = 0;  ///< How many tiles stay in the cache while the panels pass by.
  int64_t depth_parts =
      0;  ///< Into how many parts a panel is cut, each of which serves a whole block in turn.
  static void fields(auto&& f) {
    f("tile_rows", &Tiling::tile_rows);
    f("block_tiles", &Tiling::block_tiles);
    f("depth_parts", &Tiling::depth_parts);
  }
  bool operator==(const Tiling&) const = default;
};

/// For one matmul or convolution.
struct Choices : Tiling {
  static constexpr int64_t most_vectors = 4, direct = 1;
  int64_t panel_vectors = 0;
  int64_t winograd_side = 0;  ///< Of a transformed patch, or `direct`.
  static void fields(auto&& f) {
    Tiling::fields(f);
    f("panel_vectors", &Choices::panel_vectors);
    f("winograd_side", &Choices::winograd_side);
  }
  bool operator==(const Choices&) const = default;
};

}  // namespace ferrule::kernels
