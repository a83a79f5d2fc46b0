// The factors stream through a ring of stages in shared memory, so that several steps are on their way while
// one is multiplied. Within a step, each warp loads its next squares while it multiplies the last.

#include "arith/rewrite.h"
#include "kernels/gpu/contraction.h"
#include "kernels/gpu/fragments.h"
#include "kernels/gpu/tile.h"
#include "loop/team.h"

namespace ferrule::kernels::gpu {
namespace {

using loop::IntrinsicKind;

constexpr int64_t chunks_in_a_step = 1024, most_stages = 4;

/// How the warps divide a tile. Each *part* of them covers all of it, and takes its own share of every step.
struct WarpPlan {
  int rows, columns;  ///< Of one warp.
  int parts = tensor_warps;
  int chunks, stages;  ///< The depth of a step, and how many are in the ring.

  WarpPlan(const Tile& tile, const Target& target) : rows(tile.rows), columns(tile.columns) {
    for (; parts > 1 && rows * columns > 32 * 32; parts /= 2) (rows > columns ? rows : columns) /= 2;
    // A small tile waits for memory, and not for its arithmetic, so it asks for more at once.
    int lines = tile.rows + tile.columns;
    Expr all_chunks = ceil_div(tile.product.depth * byte_size(tile.product.dtype), widest_access);
    chunks = power_of_two_for(all_chunks->bounds.hi, 8, std::bit_floor<unsigned>(chunks_in_a_step / lines));
    int64_t room = target.shared_bytes / (int64_t{lines} * chunks * widest_access);
    stages = static_cast<int>(
        std::clamp<int64_t>(std::min(ceil_div(all_chunks, chunks)->bounds.hi, most_stages - 1) + 1, 2, room));
  }

  int words(int lines) const { return stages * lines * chunks * chunk_words; }
};

/// One factor's part of the ring. A 16-bit one is laid out like its source.
class Panel {
 public:
  Panel(loop::Builder& b, const Tile& tile, Side side, const Factor& factor, const Expr& first_line,
        int lines, const WarpPlan& plan, const Expr& memory, int start)
      : length_(widest_access / byte_size(tile.product.dtype)),
        depth_(plan.chunks * length_),
        along_depth_(factor.lies_along_depth || !is_half(tile.product.dtype)),
        matrix_(b, side, memory, start, along_depth_ ? lines : depth_,
                along_depth_ ? plan.chunks : lines / length_),
        cargo_(b, tile, factor, first_line,
               {lines, depth_, length_, along_depth_,
                along_depth_ == factor.lies_along_depth ? matrix_.chunks() : 1}) {
    Expr any_step = arith::size_var("step");
    is_copied_ = StagedMatrix::is_copied(cargo_.elements(cargo_.runs()[0], any_step * depth_));
  }

  int depth() const { return depth_; }
  bool is_copied() const { return is_copied_; }

  /// Does piece `piece` of `pieces` of the work.
  void fetch(const Expr& step, const Expr& stage, int64_t piece = 0, int64_t pieces = 1) {
    int64_t count = std::ssize(cargo_.runs());
    for (const Cargo::Run& run :
         sublist(cargo_.runs(), ceil_div(piece * count, pieces), ceil_div((piece + 1) * count, pieces))) {
      matrix_.fill(stage, along_depth_ ? run.line : run.k, (along_depth_ ? run.k : run.line) / length_,
                   cargo_.elements(run, step * depth_));
    }
  }

  /// Those of `lines` lines from the `first`, one after another.
  Exprs squares(const Expr& stage, const Expr& first, int lines, const Expr& chunk) {
    Exprs words;
    for (int line = 0; line < lines; line += square_side) {
      words = concat(words, along_depth_
                                ? matrix_.square(stage, first + line, chunk)
                                : matrix_.turned_square(stage, chunk * length_, (first + line) / length_));
    }
    return words;
  }

 private:
  int length_, depth_;  ///< Of a chunk and of a step, in elements.
  bool along_depth_, is_copied_ = false;
  StagedMatrix matrix_;
  Cargo cargo_;
};

class TensorCoreWriter {
 public:
  TensorCoreWriter(loop::Builder& b, const Tile& tile, const Target& target)
      : b_(b),
        tile_(tile),
        plan_(tile, target),
        memory_(b.shared("ring", DType::U32,
                         std::max(plan_.words(tile.rows + tile.columns), plan_.parts * tile.rows * pitch()))),
        left_(b, tile, Side::Left, tile.product.left, tile.first_row, tile.rows, plan_, memory_, 0),
        right_(b, tile, Side::Right, tile.product.right, tile.first_column, tile.columns, plan_, memory_,
               plan_.words(tile.rows)),
        steps_(ceil_div(tile.product.depth, left_.depth())) {
    Index at = arith::unflatten(b.thread() / warp_size,
                                {plan_.parts, tile.rows / plan_.rows, tile.columns / plan_.columns});
    std::tie(part_, first_row_, first_column_) = std::tuple(at[0], at[1] * plan_.rows, at[2] * plan_.columns);
    for (int i = 0; i < plan_.rows * plan_.columns; i += square_side * square_side) sums_.emplace_back(b);
  }

  void multiply() {
    b_.barrier();
    for (int step = 0; step < plan_.stages - 1; ++step) {
      copy(step, step);
      b_.intrinsic(IntrinsicKind::CommitCopies);
    }
    for (int step = 0; step < plan_.stages - 1; ++step) compute(step, step);
    b_.when(0 < steps_, [&] {
      await_next_step();
      Exprs first = load_squares(0, 0);
      // Turning the ring is cheaper than a remainder of the step.
      Exprs ring = unrolled(plan_.stages, [&](int64_t stage) { return b_.local("stage", stage); });
      b_.loop("step", steps_, [&](const Expr& step) {
        Exprs stages =
            map(ring, [&](const Expr& stage) { return b_.let_index("stage", stage, plan_.stages); });
        multiply_step(step, stages, first);
        for (int i = 0; i < plan_.stages; ++i) b_.assign(ring[i], stages[(i + 1) % plan_.stages]);
      });
    });
    b_.intrinsic(IntrinsicKind::AwaitCopies, {0});
  }

  /// The sums change hands through the ring.
  void finish(const Group& group) {
    b_.barrier();
    for (int64_t n = 0; n < std::ssize(sums_); ++n) {
      Expr top = part_ * tile_.rows + first_row_ + n / across() * square_side,
           side = first_column_ + n % across() * square_side;
      for (int i = 0; i < SquareOfSums::count; ++i) {
        Expr row = top + SquareOfSums::row_of(b_, SquareOfSums::half_of(i));
        b_.store(memory_, row * pitch() + side + SquareOfSums::column_of(b_, i),
                 loop::to_bits(sums_[n].sums[i]));
      }
    }
    b_.barrier();
    tile_.finish(b_, group, 0, tile_.rows, [&](const Expr& row, const Expr& column) {
      return sum_of(unrolled(plan_.parts, [&](int64_t part) {
        return bitcast(DType::F32, load(memory_, (part * tile_.rows + row) * pitch() + column));
      }));
    });
  }

 private:
  int pitch() const { return tile_.columns + 8; }
  int across() const { return plan_.columns / square_side; }
  /// How many squares deep a warp's share of a step is.
  int slices() const { return plan_.chunks / 2 / plan_.parts; }

  /// Copies past the last step read nothing, so they need no branch.
  void copy(const Expr& step, const Expr& stage, int64_t piece = 0, int64_t pieces = 1) {
    for (Panel* panel : {&left_, &right_}) {
      if (panel->is_copied() && !is_false(step < steps_)) panel->fetch(step, stage, piece, pieces);
    }
  }

  /// For a factor that must pass through registers.
  void compute(const Expr& step, const Expr& stage) {
    if (left_.is_copied() && right_.is_copied()) return;
    b_.when(step < steps_, [&] {
      Expr own = b_.let_index("step", step, steps_);
      for (Panel* panel : {&left_, &right_}) {
        if (!panel->is_copied()) panel->fetch(own, stage);
      }
    });
  }

  void await_next_step() {
    b_.intrinsic(IntrinsicKind::AwaitCopies, {plan_.stages - 2});
    b_.barrier();
  }

  /// The left ones, and then the right.
  Exprs load_squares(const Expr& stage, int slice) {
    Expr chunk = (slice * plan_.parts + part_) * 2;
    Exprs words = left_.squares(stage, first_row_, plan_.rows, chunk);
    return concat(words, right_.squares(stage, first_column_, plan_.columns, chunk));
  }

  /// `stages` starts with this step's. `first` holds its first squares, and is left with those of the next.
  void multiply_step(const Expr& step, const Exprs& stages, const Exprs& first) {
    // Every warp has left the stage before this one, which therefore takes the newest step.
    const Expr &own = stages[0], &next = stages[1], &free = stages.back();
    Expr newest = step + plan_.stages - 1;
    int pieces = std::max(slices() - 1, 1);
    Exprs now = first;
    for (int slice = 0; slice < slices(); ++slice) {
      Exprs then = now;
      if (slice + 1 < slices()) then = load_squares(own, slice + 1);
      if (slice < pieces) copy(newest, free, slice, pieces);
      if (slice + 1 == slices() && !is_false(step + 1 < steps_)) {
        b_.intrinsic(IntrinsicKind::CommitCopies);
        compute(newest, free);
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
  Expr memory_;
  Panel left_, right_;
  Expr steps_, part_, first_row_, first_column_;
  std::vector<SquareOfSums> sums_;
};

}  // namespace

Variants multiply_on_tensor_cores(const Group& group, const Target& target) {
  std::optional<Product> p = Product::of(group);
  if (!p || !(is_half(p->dtype) ? target.has_tensor_cores() : target.uses_tf32)) return {};
  return for_each_tiling(*p, 128, tensor_warps * warp_size, target, [&](loop::Builder& b, const Tile& tile) {
    TensorCoreWriter writer(b, tile, target);
    writer.multiply();
    writer.finish(group);
  });
}

}  // namespace ferrule::kernels::gpu
