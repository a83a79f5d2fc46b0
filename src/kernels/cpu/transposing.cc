#include "kernels/cpu/transposing.h"

#include "arith/rewrite.h"
#include "kernels/cpu/auto_schedule.h"

namespace ferrule::kernels {
namespace {

using arith::Op;

constexpr int least_side = 4;
/// Anything smaller stays in the cache in any order, and would not repay the time to compile the shuffles.
constexpr int64_t least_elements = 1 << 18;

struct Squares {
  te::Assignment work;
  size_t read_axis;  ///< The writes go along the last.
  int side;
};

std::optional<Squares> find_squares(const Group& group, const Target& target) {
  if (group.anchor() != nullptr) return std::nullopt;
  te::Assignment work = with_plain_axes(group.assignment());
  if (work.axes.size() < 2 || !find_all(work.value, Op::Reduce).empty()) return std::nullopt;
  Expr count = product(map(work.axes, [](const Expr& axis) { return axis->extent; }));
  if (estimate(count) < target.large(least_elements)) return std::nullopt;
  const Expr& written = work.axes.back();
  Exprs indices = map(find_all(work.value, Op::Load), [](const Expr& read) { return read->args[1]; });
  // What varies along only one of the two, as a bias does, is as cheap in either order.
  std::erase_if(indices, [&](const Expr& index) { return !mentions(index, written); });
  for (size_t i = 0; i + 1 < work.axes.size(); ++i) {
    const Expr& axis = work.axes[i];
    auto varies = [&](const Expr& index) { return mentions(index, axis); };
    auto suits = [&](const Expr& index) { return !varies(index) || is_contiguous(index, axis); };
    if (std::ranges::none_of(indices, varies) || !std::ranges::all_of(indices, suits)) continue;
    for (int side = std::min(target.lanes(work.value->dtype), 16); side >= least_side; side /= 2) {
      if (is_true(side <= axis->extent && side <= written->extent)) return Squares{work, i, side};
    }
  }
  return std::nullopt;
}

void write_tile(loop::Builder& b, const Squares& squares, const Exprs& corner) {
  int side = squares.side;
  const te::Assignment& work = squares.work;
  auto at = [&](const Expr& e, const Expr& across, const Expr& along) {
    Exprs index = corner;
    index[squares.read_axis] = index[squares.read_axis] + across;
    index.back() = index.back() + along;
    return substitute(e, arith::pair_up(work.axes, index));
  };
  Expr lanes = arith::lane_index(side);
  Exprs rows = map(iota(0, side), [&](int64_t i) { return b.local("row", at(work.value, lanes, i), side); });
  rows = turn_square(b, rows);
  for (int i = 0; i < side; ++i) b.store(work.buffer, at(work.offset, i, lanes), rows[i]);
}

}  // namespace

/// Each step swaps one bit of the row's number with the same bit of the lane's.
Exprs turn_square(loop::Builder& b, Exprs rows) {
  int side = rows[0]->lanes;
  Expr lane = arith::lane_index(side);
  for (int bit = side / 2; bit > 0; bit /= 2) {
    Expr places = lane + lane / bit % 2 * (side - bit);
    for (int row = 0; row < side; ++row) {
      if ((row & bit) != 0) continue;
      Expr first = rows[row], second = rows[row + bit];
      rows[row] = b.let("row", shuffle(first, second, places));
      rows[row + bit] = b.let("row", shuffle(first, second, places + bit));
    }
  }
  return rows;
}

bool is_transposing(const Group& group, const Target& target) {
  return find_squares(group, target).has_value();
}

void generate_transposing(loop::Builder& b, const Group& group, const Target& target) {
  std::optional<Squares> squares = find_squares(group, target);
  FERRULE_ASSERT(squares);
  // Tiles seldom start on a cache line, so those that share lines are taken together, in blocks.
  int64_t block_side = squares->side * b.large(8);
  Exprs extents = map(squares->work.axes, [](const Expr& axis) { return axis->extent; }), blocks = extents;
  size_t across = squares->read_axis, along = extents.size() - 1;
  for (size_t axis : {across, along}) blocks[axis] = ceil_div(extents[axis], block_side);

  b.parallel(blocks, product(extents), [&](const Exprs& block) {
    Exprs corner = block;
    auto each_tile = [&](size_t axis, const std::function<void()>& body) {
      Expr start = block[axis] * block_side, last = extents[axis] - squares->side;
      b.loop("tile", ceil_div(min(extents[axis] - start, block_side), squares->side),
             [&](const Expr& number) {
               // A last tile that would stick out overlaps the one before it.
               corner[axis] = b.let_index("corner", min(start + number * squares->side, last), last + 1);
               body();
             });
    };
    each_tile(across, [&] { each_tile(along, [&] { write_tile(b, *squares, corner); }); });
  });
}

}  // namespace ferrule::kernels
