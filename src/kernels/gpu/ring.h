#pragma once

// The factors of a tile stream through a ring of stages in shared memory, so that several steps along the
// depth are on their way while tensor cores multiply one.

#include "kernels/gpu/fragments.h"
#include "kernels/gpu/tile.h"

namespace ferrule::kernels::gpu {

struct RingShape {
  int chunks, stages;  ///< The depth of a step, and how many steps the ring holds.
  int parts = 1;       ///< How many sets of warps each cover the whole tile, and take a share of every step.

  int words(int lines) const { return stages * lines * chunks * chunk_words; }
};

/// One factor's part of the ring. A 16-bit one is laid out like its source.
class Panel {
 public:
  Panel(loop::Builder& b, const Tile& tile, Side side, const RingShape& shape, const Expr& memory);

  int depth() const { return depth_; }
  bool is_copied() const { return is_copied_; }
  bool lies_along_depth() const { return along_depth_; }

  /// Does piece `piece` of `pieces` of the work.
  void fetch(const Expr& step, const Expr& stage, int64_t piece = 0, int64_t pieces = 1);

  /// Those of `lines` lines from the `first`, one after another.
  Exprs squares(const Expr& stage, const Expr& first, int lines, const Expr& chunk);
  /// What tells a warpgroup where the lines from the `first` are.
  Expr descriptor(const Expr& stage, const Expr& first, int chunk) const;

 private:
  int lines_, length_, depth_;  ///< The last two are of a chunk and of a step, in elements.
  bool along_depth_, is_copied_ = false;
  StagedMatrix matrix_;
  Cargo cargo_;
};

class Ring {
 public:
  Ring(loop::Builder& b, const Tile& tile, const RingShape& shape);

  /// Asks for all the steps that the ring holds but one.
  void start();
  /// `body` gets the stages in order, from this step's on. Each call must commit one group of copies.
  void for_each_step(const std::function<void(const Expr& step, const Exprs& stages)>& body);

  /// Copies past the last step read nothing, so they need no branch.
  void copy(const Expr& step, const Expr& stage, int64_t piece = 0, int64_t pieces = 1);
  /// For a factor that must pass through registers.
  void compute(const Expr& step, const Expr& stage);

  /// Takes a warp's sums, with `across` squares in each row of them. They change hands through the ring.
  void finish(const Group& group, const std::vector<SquareOfSums>& sums, int across, const Expr& part,
              const Expr& first_row, const Expr& first_column);

  const Expr memory;
  Panel left, right;
  const Expr steps;

 private:
  loop::Builder& b_;
  const Tile& tile_;
  RingShape shape_;
};

}  // namespace ferrule::kernels::gpu
