#pragma once

// What the kernels share in which each block of threads computes one tile of a product.

#include "kernels/generators.h"
#include "kernels/gpu/product.h"

namespace ferrule::kernels::gpu {

struct TileShape {
  int rows, columns;
  bool operator==(const TileShape&) const = default;
};

/// The part of a product that one block computes.
struct Tile : TileShape {
  const Product& product;
  Index batch;
  Expr first_row, first_column;

  /// Applies the epilogue to `height` rows from the `top`, and stores them. The threads share them out anew,
  /// so that neighbours write neighbouring results. `sum` counts its rows from the top.
  void finish(loop::Builder& b, const Group& group, int top, int height,
              const std::function<Expr(const Expr& row, const Expr& column)>& sum) const;
};

using TileWriter = std::function<void(loop::Builder&, const Tile&)>;

/// It serves the sizes that make `enough_blocks`, and that fill over half of a tile each way.
Variant tiled_variant(const Product& product, TileShape shape, int64_t enough_blocks, int threads,
                      const TileWriter& write);

/// A variant for each size of tile up to `largest`. A run takes the largest that leaves a block for each
/// multiprocessor. The threads of a small tile are too many for its sums, and so split the depth among them.
Variants for_each_tiling(const Product& product, int largest, int threads, const Target& target,
                         const TileWriter& write);

/// What each thread brings from one factor to shared memory, in each step along the depth.
class Cargo {
 public:
  struct Layout {
    int lines, depth;  ///< Of one step.
    int length;        ///< Of a run.
    bool along_depth;  ///< Which way the runs go.
    int abreast;       ///< How many neighbouring threads take runs that follow one another.
  };
  struct Run {
    Expr line, k;   ///< Of its first element, within the step.
    Exprs sources;  ///< The factor's line for each element.
    Expr is_inside = arith::boolean(true);
  };

  /// Lines past the factor's end are 0 or repeat its last ones, and their sums are never stored.
  Cargo(loop::Builder& b, const Tile& tile, const Factor& factor, const Expr& first_line, Layout layout);

  const std::vector<Run>& runs() const { return runs_; }
  /// Past the end of the depth they are 0.
  Exprs elements(const Run& run, const Expr& first_k) const;

 private:
  const Tile& tile_;
  const Factor& factor_;
  Layout layout_;
  std::vector<Run> runs_;
};

}  // namespace ferrule::kernels::gpu
