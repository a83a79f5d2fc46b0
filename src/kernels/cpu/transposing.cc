#include "kernels/cpu/transposing.h"

#include "arith/rewrite.h"
#include "kernels/axes.h"
#include "kernels/cpu/turn.h"

namespace ferrule::kernels {
namespace {

using arith::Expr;
using arith::Exprs;

/// Anything smaller would not repay the time to compile the shuffles.
constexpr int64_t least_elements = 1 << 15;
/// Up to this many rows are loaded or stored together, by one shuffle for each vector.
constexpr int64_t most_interleaved = 4;

bool has_few_rows(const Crosswise& x) { return is_true(x.along()->extent <= most_interleaved); }

std::optional<Crosswise> find_crosswise(const te::Assignment& assignment, const Target& target) {
  return Crosswise::find(assignment, target.large(least_elements), [](const Crosswise& x) {
    return !is_true(x.across()->extent <= most_interleaved) &&
           (!has_few_rows(x) || (x.read_axis + 2 == x.work.axes.size() && is_const(x.along()->extent)));
  });
}

/// As when a picture's three planes become pixels. A vector from each row makes one long store.
void interleave_rows(loop::Builder& b, const Crosswise& x, const Exprs& block, const Expr& first,
                     const Expr& count) {
  auto rows = static_cast<int>(x.along()->extent->value);
  int side = b.lanes(x.work.value->dtype);
  Expr planes = b.scratch("planes", x.work.value->dtype, rows * side), lane = arith::lane_index(side),
       place = arith::lane_index(rows * side);
  b.loop("v", count / side, [&](const Expr& v) {
    Expr start = first + v * side;
    for (int row = 0; row < rows; ++row)
      b.store(planes, row * side + lane, x.at(x.work.value, block, start + lane, row));
    b.store(x.work.buffer, x.at(x.work.offset, block, start, 0) + place,
            load(planes, place % rows * side + place / rows));
  });
  b.loop("i", first + count / side * side, first + count, [&](const Expr& i) {
    b.loop("row", rows, [&](const Expr& row) {
      b.store(x.work.buffer, x.at(x.work.offset, block, i, row), x.at(x.work.value, block, i, row));
    });
  });
}

}  // namespace

bool is_transposing(const te::Assignment& assignment, const Target& target) {
  return find_crosswise(assignment, target).has_value();
}

void lower_transposing(loop::Builder& b, const te::Assignment& assignment, const Target& target,
                       Threading threading) {
  std::optional<Crosswise> found = find_crosswise(assignment, target);
  FERRULE_ASSERT(found);
  const Crosswise& x = *found;
  // Squares seldom start on a cache line, so those that share lines are taken together, in blocks.
  int64_t block_side = b.lanes(x.work.value->dtype) * b.large(has_few_rows(x) ? 64 : 8);
  Exprs extents = extents_of(x.work.axes), blocks = extents;
  blocks[x.read_axis] = ceil_div(x.across()->extent, block_side);
  blocks.back() = has_few_rows(x) ? 1 : ceil_div(x.along()->extent, block_side);

  auto write_block = [&](const Exprs& block) {
    Expr left = block[x.read_axis] * block_side, top = block.back() * block_side;
    Expr columns = min(x.across()->extent - left, block_side),
         rows = b.let_index("rows", min(x.along()->extent - top, block_side), block_side + 1);
    if (has_few_rows(x)) return interleave_rows(b, x, block, left, columns);
    Turn turn{x.work.value->dtype, rows, columns, block_side};
    turn.read = [&](const Expr& row, const Expr& column) {
      return x.at(x.work.value, block, left + column, top + row);
    };
    turn.write = [&](const Expr& row, const Expr& column, const Expr& elements, const Expr& mask) {
      b.store(x.work.buffer, x.at(x.work.offset, block, left + column, top + row), elements, mask);
    };
    turn.emit(b);
  };
  threading == Threading::Parallel ? b.parallel(blocks, product(extents) / 2, write_block)
                                   : b.nest(blocks, write_block);
}

}  // namespace ferrule::kernels
