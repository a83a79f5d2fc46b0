#include "kernels/gpu/ring.h"

#include "loop/team.h"

namespace ferrule::kernels::gpu {
namespace {

using loop::IntrinsicKind;

const Factor& factor_on(Side side, const Tile& tile) {
  return side == Side::Left ? tile.product.left : tile.product.right;
}

/// Of the sums in shared memory.
int pitch_for(const Tile& tile) { return tile.columns + 8; }

}  // namespace

Panel::Panel(loop::Builder& b, const Tile& tile, Side side, const RingShape& shape, const Expr& memory)
    : lines_(side == Side::Left ? tile.rows : tile.columns),
      length_(widest_access / byte_size(tile.product.dtype)),
      depth_(shape.chunks * length_),
      along_depth_(factor_on(side, tile).lies_along_depth || !is_half(tile.product.dtype)),
      matrix_(b, side, memory, side == Side::Left ? 0 : shape.words(tile.rows),
              along_depth_ ? lines_ : depth_, along_depth_ ? shape.chunks : lines_ / length_),
      cargo_(b, tile, factor_on(side, tile), side == Side::Left ? tile.first_row : tile.first_column,
             {lines_, depth_, length_, along_depth_,
              along_depth_ == factor_on(side, tile).lies_along_depth ? matrix_.chunks() : 1}) {
  Expr any_step = arith::size_var("step");
  is_copied_ = StagedMatrix::is_copied(cargo_.elements(cargo_.runs()[0], any_step * depth_));
}

void Panel::fetch(const Expr& step, const Expr& stage, int64_t piece, int64_t pieces) {
  int64_t count = std::ssize(cargo_.runs());
  for (const Cargo::Run& run :
       sublist(cargo_.runs(), ceil_div(piece * count, pieces), ceil_div((piece + 1) * count, pieces))) {
    matrix_.fill(stage, along_depth_ ? run.line : run.k, (along_depth_ ? run.k : run.line) / length_,
                 cargo_.elements(run, step * depth_));
  }
}

Exprs Panel::squares(const Expr& stage, const Expr& first, int lines, const Expr& chunk) {
  Exprs words;
  for (int line = 0; line < lines; line += square_side) {
    words =
        concat(words, along_depth_ ? matrix_.square(stage, first + line, chunk)
                                   : matrix_.turned_square(stage, chunk * length_, (first + line) / length_));
  }
  return words;
}

Expr Panel::descriptor(const Expr& stage, const Expr& first, int chunk) const {
  return along_depth_ ? matrix_.descriptor(stage, first, chunk)
                      : matrix_.descriptor(stage, chunk * length_, first / length_);
}

Ring::Ring(loop::Builder& b, const Tile& tile, const RingShape& shape)
    : memory(b.shared(
          "ring", DType::U32,
          std::max(shape.words(tile.rows + tile.columns), shape.parts * tile.rows * pitch_for(tile)))),
      left(b, tile, Side::Left, shape, memory),
      right(b, tile, Side::Right, shape, memory),
      steps(ceil_div(tile.product.depth, left.depth())),
      b_(b),
      tile_(tile),
      shape_(shape) {}

void Ring::start() {
  b_.barrier();
  for (int step = 0; step < shape_.stages - 1; ++step) {
    copy(step, step);
    b_.intrinsic(IntrinsicKind::CommitCopies);
  }
  for (int step = 0; step < shape_.stages - 1; ++step) compute(step, step);
}

void Ring::for_each_step(const std::function<void(const Expr&, const Exprs&)>& body) {
  // Turning the ring is cheaper than a remainder of the step.
  Exprs ring = unrolled(shape_.stages, [&](int64_t stage) { return b_.local("stage", stage); });
  b_.loop("step", steps, [&](const Expr& step) {
    Exprs stages = map(ring, [&](const Expr& stage) { return b_.let_index("stage", stage, shape_.stages); });
    body(step, stages);
    for (int i = 0; i < shape_.stages; ++i) b_.assign(ring[i], stages[(i + 1) % shape_.stages]);
  });
}

void Ring::copy(const Expr& step, const Expr& stage, int64_t piece, int64_t pieces) {
  for (Panel* panel : {&left, &right}) {
    if (panel->is_copied() && !is_false(step < steps)) panel->fetch(step, stage, piece, pieces);
  }
}

void Ring::compute(const Expr& step, const Expr& stage) {
  if (left.is_copied() && right.is_copied()) return;
  b_.when(step < steps, [&] {
    Expr own = b_.let_index("step", step, steps);
    for (Panel* panel : {&left, &right}) {
      if (!panel->is_copied()) panel->fetch(own, stage);
    }
  });
}

void Ring::finish(const Group& group, const std::vector<SquareOfSums>& sums, int across, const Expr& part,
                  const Expr& first_row, const Expr& first_column) {
  int pitch = pitch_for(tile_);
  b_.intrinsic(IntrinsicKind::AwaitCopies, {0});
  b_.barrier();
  for (int64_t n = 0; n < std::ssize(sums); ++n) {
    Expr top = part * tile_.rows + first_row + n / across * square_side,
         side = first_column + n % across * square_side;
    for (int i = 0; i < SquareOfSums::count; ++i) {
      Expr row = top + SquareOfSums::row_of(b_, SquareOfSums::half_of(i));
      b_.store(memory, row * pitch + side + SquareOfSums::column_of(b_, i), loop::to_bits(sums[n].sums[i]));
    }
  }
  b_.barrier();
  tile_.finish(b_, group, 0, tile_.rows, [&](const Expr& row, const Expr& column) {
    return sum_of(unrolled(shape_.parts, [&](int64_t each) {
      return bitcast(DType::F32, load(memory, (each * tile_.rows + row) * pitch + column));
    }));
  });
}

}  // namespace ferrule::kernels::gpu
