#include "kernels/gpu/transposing.h"

#include "arith/rewrite.h"
#include "kernels/axes.h"
#include "kernels/gpu/runs.h"
#include "loop/team.h"

namespace ferrule::kernels::gpu {
namespace {

constexpr int turning_threads = 256, turned_by_a_thread = warp_size * warp_size / turning_threads;

/// The square has a row for each position of the written axis. Its pitch is odd, so that a column too has an
/// element in each bank.
void turn_square(loop::Builder& b, const Crosswise& x, const Index& square) {
  constexpr int pitch = warp_size + 1;
  const auto& [axes, buffer, offset, value] = x.work;
  Expr memory = b.shared("square", byte_size(value->dtype) > 4 ? DType::U64 : DType::U32, warp_size * pitch);
  Expr left = square[x.read_axis] * warp_size, top = square.back() * warp_size, lane = b.thread() % warp_size;
  Exprs lines = unrolled(turned_by_a_thread, [&](int64_t i) {
    return i * (turning_threads / warp_size) + b.thread() / warp_size;
  });

  Expr read = clamped(b, left + lane, x.across()->extent);
  Exprs elements =
      compute_together(b, map(lines, [&](const Expr& row) {
                         return x.at(value, square, read, clamped(b, top + row, x.along()->extent));
                       }));
  b.barrier();
  for (size_t i = 0; i < lines.size(); ++i)
    b.store(memory, lines[i] * pitch + lane, cast(memory->dtype, loop::to_bits(elements[i])));
  b.barrier();
  for (const Expr& column : lines) {
    b.store(buffer, x.at(offset, square, left + column, top + lane),
            loop::from_bits(value->dtype, load(memory, lane * pitch + column)),
            left + column < x.across()->extent && top + lane < x.along()->extent);
  }
}

}  // namespace

Variants transpose_by_squares(const Group& group, const Target& target) {
  if (group.anchor() != nullptr) return {};
  // Shorter sides would leave most of a square empty, and the cache serves them well enough.
  auto fills_squares = [&](const Crosswise& x) {
    int64_t least = target.large(warp_size / 2);
    return least <= x.across()->extent && least <= x.along()->extent;
  };
  std::optional<Crosswise> found =
      Crosswise::find(group.assignment(), target.large(1 << 15),
                      [&](const Crosswise& x) { return !is_false(fills_squares(x)); });
  if (!found) return {};
  return {{"squares", fills_squares(*found), [x = *found](loop::Builder& b) {
             Exprs grid = extents_of(x.work.axes);
             for (size_t axis : {x.read_axis, grid.size() - 1}) grid[axis] = ceil_div(grid[axis], warp_size);
             b.blocks(product(grid), turning_threads,
                      [&](const Expr& block) { turn_square(b, x, place_in_grid(b, block, grid)); });
           }}};
}

}  // namespace ferrule::kernels::gpu
