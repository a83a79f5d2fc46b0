#include "kernels/cpu/matrix_tile.h"

namespace ferrule::kernels {
namespace {

using arith::Expr;
using loop::Tiles;

/// A short round takes as long as a full one, so there are as few as can be, and they share the steps evenly.
int64_t steps_in_round(const Expr& steps) {
  std::optional<int64_t> known = as_int(steps);
  return known && *known > 0 ? ceil_div(*known, ceil_div(*known, Tiles::side)) : Tiles::side;
}

}  // namespace

Expr steps_in_panel(const Expr& depth, const Terms& terms) {
  Expr steps = ceil_div(depth, terms.interleave);
  return terms.by_matrices ? ceil_div(steps, steps_in_round(steps)) * steps_in_round(steps) : steps;
}

MatrixTile::MatrixTile(loop::Builder& b, const Expr& height, const Expr& steps)
    : b_(b), has_lower_half_(height > Tiles::side), rounds_(steps / steps_in_round(steps)) {
  // An instruction takes a cycle for each row, so the halves are no taller than they need be.
  tiles_ = {
      b.let_index("half", select(has_lower_half_, ceil_div(height, 2), max(height, 1)), Tiles::side + 1),
      steps_in_round(steps)};
  b.intrinsic(loop::IntrinsicKind::ShapeTiles, {tiles_.rows, tiles_.steps});
}

void MatrixTile::multiply(const Matrix& left, const Matrix& right, const Matrix& sums, int64_t columns,
                          const std::function<void(const Expr&)>& meanwhile) const {
  using enum loop::IntrinsicKind;
  int64_t across = columns / Tiles::side, interleave = 4 / byte_size(left.buffer->dtype);
  auto move = [&](loop::IntrinsicKind way, int64_t tile, const Matrix& matrix, const Expr& row,
                  const Expr& column) {
    b_.intrinsic(way, {tile, matrix.buffer, matrix.start + row * matrix.stride + column, matrix.stride});
  };
  auto for_each_sum = [&](const std::function<void(int64_t tile, int64_t i, int64_t j)>& body) {
    for (int64_t i = 0; i < 2; ++i) {
      b_.when(i == 0 ? arith::boolean(true) : has_lower_half_, [&] {
        for (int64_t j = 0; j < across; ++j) body(Tiles::sums + 2 * i + j, i, j);
      });
    }
  };
  auto format = [](const Matrix& matrix) { return static_cast<int64_t>(matrix.buffer->dtype); };

  for_each_sum([&](int64_t tile, int64_t, int64_t) { b_.intrinsic(ZeroTile, {tile}); });
  b_.loop("round", rounds_, [&](const Expr& round) {
    Expr step = round * tiles_.steps;
    for_each_sum([&](int64_t tile, int64_t i, int64_t j) {
      if (j == 0) move(LoadTile, Tiles::left + i, left, i * tiles_.rows, step * interleave);
      if (i == 0) move(LoadTile, Tiles::right + j, right, step, j * Tiles::side * interleave);
      b_.intrinsic(MultiplyTiles, {tile, Tiles::left + i, Tiles::right + j, format(left), format(right)});
    });
    meanwhile(round);
  });
  for_each_sum([&](int64_t tile, int64_t i, int64_t j) {
    move(StoreTile, tile, sums, i * tiles_.rows, j * Tiles::side);
  });
}

}  // namespace ferrule::kernels
