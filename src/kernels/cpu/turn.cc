#include "kernels/cpu/turn.h"

#include "support/lists.h"
#include "te/lower.h"

namespace ferrule::kernels {
namespace {

using arith::Expr;
using arith::Exprs;

/// Each step swaps one bit of the row's number with the same bit of the lane's.
Exprs turn_square(loop::Builder& b, Exprs rows) {
  auto side = static_cast<int>(rows.size());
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

}  // namespace

void Turn::emit(loop::Builder& b) const {
  int side = b.lanes(dtype);
  while (side > 2 && is_true(min(rows, columns) <= side / 2)) side /= 2;
  // A strip of columns is turned whole, so that each can then be written from end to end.
  Expr lane = arith::lane_index(side), pitch = (ceil_div(most_rows, side) / 2 * 2 + 1) * side;
  Expr square = b.scratch("square", dtype, side * side), strip = b.scratch("strip", dtype, side * pitch);
  b.loop("strip", ceil_div(columns, side), [&](const Expr& number) {
    Expr left = number * side;
    b.loop("square", ceil_div(rows, side), [&](const Expr& down) {
      auto fill = [&](const Expr& mask) {
        b.loop("row", min(rows - down * side, side), [&](const Expr& i) {
          Expr elements = if_then_else(mask, read(down * side + i, left + lane), arith::integer(dtype, 0));
          b.store(square, i * side + lane, elements);
        });
      };
      auto element = [&](int64_t i) { return read(down * side + i, left + lane); };
      Exprs vectors =
          map(iota(0, side), [&](int64_t) { return b.local("row", arith::integer(dtype, 0), side); });
      auto take = [&](const std::function<Expr(int64_t)>& source) {
        for (int i = 0; i < side; ++i) b.assign(vectors[i], source(i));
      };
      // Any other formula goes through memory, so that its code appears once.
      bool is_plain = element(0)->op == arith::Op::Load;
      b.when(
          arith::boolean(is_plain) && left + side <= columns && (down + 1) * side <= rows,
          [&] { take(element); },
          [&] {
            b.when(
                left + side <= columns, [&] { fill(arith::boolean(true)); },
                [&] { fill(left + lane < columns); });
            take([&](int64_t i) { return load(square, i * side + lane); });
          });
      Exprs turned = turn_square(b, vectors);
      for (int i = 0; i < side; ++i) b.store(strip, i * pitch + down * side + lane, turned[i]);
    });
    b.loop("column", min(columns - left, side), [&](const Expr& i) {
      te::strip_mine(b, rows, side, 1, [&](const Expr& row, const Expr& mask) {
        write(row, left + i, load(strip, i * pitch + row), mask);
      });
    });
  });
}

}  // namespace ferrule::kernels
