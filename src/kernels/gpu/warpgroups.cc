// On Hopper, a *warpgroup* of four warps multiplies 64 rows by all the columns of a tile, straight from
// shared memory. The product goes on while the threads ask for later steps.

#include "kernels/gpu/contraction.h"
#include "kernels/gpu/ring.h"

namespace ferrule::kernels::gpu {
namespace {

using loop::IntrinsicKind;

constexpr int warpgroup_threads = 4 * warp_size, warpgroup_rows = 4 * square_side;

class WarpgroupWriter {
 public:
  WarpgroupWriter(loop::Builder& b, const Tile& tile, int stages)
      : b_(b), tile_(tile), shape_{band_chunks, stages}, ring_(b, tile, shape_) {
    for (int column = 0; column < tile.columns; column += square_side)
      sums_ = concat(sums_, squares_.emplace_back(b).sums);
  }

  void write(const Group& group) {
    ring_.start();
    await_copies(shape_.stages - 2);
    ring_.for_each_step([&](const Expr& step, const Exprs& stages) {
      start_product(stages[0]);
      if (is_false(step + 1 < ring_.steps)) return;
      // Past this barrier the next step has come, and no warpgroup still reads the one before this.
      await_products(1);
      await_copies(shape_.stages - 3);
      Expr newest = step + shape_.stages - 1;
      ring_.copy(newest, stages.back());
      b_.intrinsic(IntrinsicKind::CommitCopies);
      ring_.compute(newest, stages.back());
    });
    await_products(0);
    ring_.finish(group, squares_, tile_.columns / square_side, 0, b_.thread() / warp_size * square_side, 0);
  }

 private:
  void await_copies(int groups_left) {
    b_.intrinsic(IntrinsicKind::AwaitCopies, {groups_left});
    b_.intrinsic(IntrinsicKind::ShowToWarpgroups);
    b_.barrier();
  }

  void start_product(const Expr& stage) {
    Exprs operands = {ring_.memory, format_number(tile_.product.dtype),
                      arith::boolean(!ring_.left.lies_along_depth()),
                      arith::boolean(!ring_.right.lies_along_depth())};
    for (int chunk = 0; chunk < shape_.chunks; chunk += 2) {
      operands.push_back(
          ring_.left.descriptor(stage, b_.thread() / warpgroup_threads * warpgroup_rows, chunk));
      operands.push_back(ring_.right.descriptor(stage, 0, chunk));
    }
    b_.intrinsic(IntrinsicKind::StartProducts, concat(operands, sums_), sums_);
  }

  void await_products(int left) { b_.intrinsic(IntrinsicKind::AwaitProducts, concat({left}, sums_), sums_); }

  loop::Builder& b_;
  const Tile& tile_;
  RingShape shape_;
  Ring ring_;
  std::vector<SquareOfSums> squares_;
  Exprs sums_;  ///< Of all the squares.
};

}  // namespace

Variants multiply_in_warpgroups(const Group& group, const Target& target) {
  std::optional<Product> p = Product::of(group);
  if (!p || !target.serves_hopper || !p->suits_tiles()) return {};
  auto variant = [&](int columns, int stages, int64_t enough_blocks, int64_t least_depth) -> Variant {
    constexpr int warpgroups = 2;
    Variant tiled =
        tiled_variant(*p, {warpgroups * warpgroup_rows, columns}, target.large(enough_blocks),
                      warpgroups * warpgroup_threads, [&group, stages](loop::Builder& b, const Tile& tile) {
                        WarpgroupWriter(b, tile, stages).write(group);
                      });
    return {"hopper_" + tiled.name, tiled.serves && target.large(least_depth) <= p->depth, tiled.write,
            /*is_for_hopper=*/true};
  };
  // The wide tile has a multiprocessor to itself, so nothing hides its epilogue but a long sum. Two narrow
  // ones fit side by side.
  return {variant(256, 4, 120, 2048), variant(128, 3, 128, 0)};
}

}  // namespace ferrule::kernels::gpu
