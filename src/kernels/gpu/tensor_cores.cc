// Each warp loads its next squares from the ring while it multiplies the last.

#include "arith/rewrite.h"
#include "kernels/gpu/contraction.h"
#include "kernels/gpu/ring.h"

namespace ferrule::kernels::gpu {
namespace {

using loop::IntrinsicKind;

/// How the warps divide a tile.
struct WarpPlan : RingShape {
  int rows, columns;  ///< Of one warp.

  WarpPlan(const Tile& tile, const Target& target)
      : RingShape{0, 0, tensor_warps}, rows(tile.rows), columns(tile.columns) {
    constexpr int64_t chunks_in_a_step = 1024, most_stages = 4;
    for (; parts > 1 && rows * columns > 32 * 32; parts /= 2) (rows > columns ? rows : columns) /= 2;
    // A small tile waits for memory, and not for its arithmetic, so it asks for more at once.
    int lines = tile.rows + tile.columns;
    Expr all_chunks = ceil_div(tile.product.depth * byte_size(tile.product.dtype), widest_access);
    chunks = power_of_two_for(all_chunks->bounds.hi, 8, std::bit_floor<unsigned>(chunks_in_a_step / lines));
    int64_t room = target.shared_bytes / (int64_t{lines} * chunks * widest_access);
    stages = static_cast<int>(
        std::clamp<int64_t>(std::min(ceil_div(all_chunks, chunks)->bounds.hi, most_stages - 1) + 1, 2, room));
  }
};

class TensorCoreWriter {
 public:
  TensorCoreWriter(loop::Builder& b, const Tile& tile, const Target& target)
      : b_(b), tile_(tile), plan_(tile, target), ring_(b, tile, plan_) {
    Index at = arith::unflatten(b.thread() / warp_size,
                                {plan_.parts, tile.rows / plan_.rows, tile.columns / plan_.columns});
    std::tie(part_, first_row_, first_column_) = std::tuple(at[0], at[1] * plan_.rows, at[2] * plan_.columns);
    for (int i = 0; i < plan_.rows * plan_.columns; i += square_side * square_side) sums_.emplace_back(b);
  }

  void write(const Group& group) {
    ring_.start();
    b_.when(0 < ring_.steps, [&] {
      await_next_step();
      Exprs first = load_squares(0, 0);
      ring_.for_each_step([&](const Expr& step, const Exprs& stages) { multiply_step(step, stages, first); });
    });
    ring_.finish(group, sums_, across(), part_, first_row_, first_column_);
  }

 private:
  int across() const { return plan_.columns / square_side; }
  /// How many squares deep a warp's share of a step is.
  int slices() const { return plan_.chunks / 2 / plan_.parts; }

  void await_next_step() {
    b_.intrinsic(IntrinsicKind::AwaitCopies, {plan_.stages - 2});
    b_.barrier();
  }

  /// The left ones, and then the right.
  Exprs load_squares(const Expr& stage, int slice) {
    Expr chunk = (slice * plan_.parts + part_) * 2;
    Exprs words = ring_.left.squares(stage, first_row_, plan_.rows, chunk);
    return concat(words, ring_.right.squares(stage, first_column_, plan_.columns, chunk));
  }

  /// `first` holds this step's first squares, and is left with those of the next.
  void multiply_step(const Expr& step, const Exprs& stages, const Exprs& first) {
    // Every warp has left the stage before this one, which therefore takes the newest step.
    const Expr &own = stages[0], &next = stages[1], &free = stages.back();
    Expr newest = step + plan_.stages - 1;
    int pieces = std::max(slices() - 1, 1);
    Exprs now = first;
    for (int slice = 0; slice < slices(); ++slice) {
      Exprs then = now;
      if (slice + 1 < slices()) then = load_squares(own, slice + 1);
      if (slice < pieces) ring_.copy(newest, free, slice, pieces);
      if (slice + 1 == slices() && !is_false(step + 1 < ring_.steps)) {
        b_.intrinsic(IntrinsicKind::CommitCopies);
        ring_.compute(newest, free);
        await_next_step();
        then = load_squares(next, 0);
      }
      multiply_squares(now);
      now = then;
    }
    for (size_t i = 0; i < first.size(); ++i) b_.assign(first[i], now[i]);
  }

  void multiply_squares(const Exprs& words) {
    auto square = [&](int64_t n) { return sublist(words, 4 * n, 4 * n + 4); };
    for (int64_t n = 0; n < std::ssize(sums_); ++n)
      sums_[n].add_product(b_, square(n / across()), square(plan_.rows / square_side + n % across()),
                           tile_.product.dtype);
  }

  loop::Builder& b_;
  const Tile& tile_;
  WarpPlan plan_;
  Ring ring_;
  Expr part_, first_row_, first_column_;
  std::vector<SquareOfSums> sums_;
};

}  // namespace

Variants multiply_on_tensor_cores(const Group& group, const Target& target) {
  std::optional<Product> p = Product::of(group);
  if (!p || !(is_half(p->dtype) ? target.has_tensor_cores() : target.uses_tf32)) return {};
  return for_each_tiling(*p, 128, tensor_warps * warp_size, target, [&](loop::Builder& b, const Tile& tile) {
    TensorCoreWriter(b, tile, target).write(group);
  });
}

}  // namespace ferrule::kernels::gpu
