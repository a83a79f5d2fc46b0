#pragma once

#include "kernels/group.h"
#include "target/target.h"

namespace ferrule::kernels::gpu {

/// A batch of matrix products. Each function takes an index into the batch, and gives elements as loads.
struct Product {
  Exprs batch;
  Expr rows, columns, depth;
  DType dtype = DType::Unknown;
  std::function<Expr(const Index& i, const Expr& row, const Expr& k)> left;
  std::function<Expr(const Index& i, const Expr& column, const Expr& k)> right;
  /// Where an element goes in the anchor's result.
  std::function<Index(const Index& i, const Expr& row, const Expr& column)> position;

  /// About how many tiles of this size cover it.
  int64_t tiles(int size) const;
};

/// The part of a product that one block computes.
struct Tile {
  const Product& product;
  Index batch;
  Expr first_row, first_column;

  /// Runs a block of `threads` for each square tile.
  static void for_each(loop::Builder& b, const Product& product, int size, int threads,
                       const std::function<void(const Tile&)>& body);

  // Rows and columns count from the tile's corner. Outside the product the factors are 0.
  Expr left(const Expr& row, const Expr& k) const;
  Expr right(const Expr& column, const Expr& k) const;
  void finish(loop::Builder& b, const Group& group, const Expr& row, const Expr& column,
              const Expr& sum) const;
};

/// Whether `factor(line, k)` is contiguous along k, as far as a look at its first load can tell.
bool runs_along_depth(const Product& product, const std::function<Expr(const Expr&, const Expr&)>& factor);

/// Stages the factors in shared memory. Each thread keeps a square of sums in registers.
void multiply_in_registers(loop::Builder& b, const Product& product, const Group& group);

/// For 16-bit floats.
void multiply_on_tensor_cores(loop::Builder& b, const Product& product, const Group& group,
                              const Target& target);

}  // namespace ferrule::kernels::gpu
