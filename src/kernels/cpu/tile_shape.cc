#include "kernels/cpu/tile_shape.h"

#include "arith/rewrite.h"
#include "kernels/cpu/matrix_tile.h"

namespace ferrule::kernels {
namespace {

/// For one step of one row, through panels of so many vectors, with `count` vectors in all.
double cycles_per_row(int64_t vectors, int64_t count, const Target& target, const Terms& terms) {
  int64_t rows = most_tile_rows(vectors, target, terms);
  double cycles = cycles_per_step(rows, vectors, target) * static_cast<double>(ceil_div(count, vectors)) /
                  static_cast<double>(rows);
  // Between near equals, prefer the tile that streams less of the panel for each FMA.
  return cycles * (1 + 0.25 / static_cast<double>(rows) + 0.05 / static_cast<double>(vectors));
}

int64_t best_vectors(int64_t count, const Target& target, const Terms& terms) {
  return std::ranges::min(iota(1, Choices::most_vectors + 1), {},
                          [&](int64_t vectors) { return cycles_per_row(vectors, count, target, terms); });
}

}  // namespace

int64_t panel_width(const arith::Expr& columns, DType dtype, const Target& target, const Terms& terms,
                    const Choices& choices) {
  int64_t lanes = target.lanes(dtype) / terms.lanes_per_column(),
          count = ceil_div(std::max<int64_t>(estimate(columns), 1), lanes);
  if (choices.panel_vectors > 0) return lanes * std::min(choices.panel_vectors, Choices::most_vectors);
  if (terms.by_matrices) return count == 1 ? lanes : MatrixTile::most_columns;
  return lanes * (terms.in_lanes ? count : best_vectors(count, target, terms));
}

Terms terms_for_floats(const arith::Expr& columns,
                       const std::function<std::optional<int64_t>(int64_t)>& depth, const Target& target) {
  // Adding up the lanes takes about as long as this many steps.
  constexpr double steps_to_add = 3, least_gain = 1.05;
  constexpr int64_t most_vectors = 5;
  int64_t lanes = target.lanes(DType::F32), count = as_int(columns).value_or(0),
          vectors = ceil_div(count, lanes);
  Terms best;
  if (count == 0) return best;
  double least = cycles_per_row(best_vectors(vectors, target, best), vectors, target, best) *
                 static_cast<double>(depth(1).value_or(0));
  for (int64_t interleave : {2, 4}) {
    std::optional<int64_t> terms = depth(interleave);
    // Several panels of an odd width would cut the result's rows into pieces of vectors.
    vectors = ceil_div(count * interleave, lanes);
    if (!terms || vectors > most_vectors || 2 * interleave > lanes) break;
    double cycles = cycles_per_row(vectors, vectors, target, {}) *
                    (static_cast<double>(ceil_div(*terms, interleave)) + steps_to_add);
    if (cycles * least_gain < least)
      std::tie(best, least) = std::pair(Terms{.interleave = interleave, .in_lanes = true}, cycles);
  }
  return best;
}

}  // namespace ferrule::kernels
