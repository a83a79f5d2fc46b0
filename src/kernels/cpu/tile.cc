#include "kernels/cpu/tile.h"

namespace ferrule::kernels {

using arith::Expr;
using arith::Exprs;

Expr dot_in_pairs(const Expr& unsigned_word, const Expr& signed_word, int64_t factor, const Expr& sum) {
  Expr pairs =
      dot({DType::U8, DType::I8, DType::I16}, unsigned_word, signed_word, arith::integer(DType::I32, 0));
  return dot({DType::I16, DType::I16}, pairs, arith::integer(DType::I32, factor * 0x10001), sum);
}

// Beside the sums lie one row of the panel and one broadcast element. A dot product of several instructions
// also needs a register for its products, and one for the factor that widens pairs. In squares, the panel's
// row is twice as long, and two pairs of rows are being joined. Past 8 rows, the row pointers would crowd the
// general registers.
int64_t most_tile_rows(int64_t vectors, const Target& target, const Terms& terms) {
  if (terms.in_squares)
    return std::clamp<int64_t>((target.vector_registers - 2 * vectors - 4) / vectors / 2, 1, 4) * 2;
  int64_t others = terms.in_pairs ? 3 : terms.interleave > 1 && target.adds_byte_pairs() ? 2 : 1;
  return std::clamp<int64_t>((target.vector_registers - vectors - others) / vectors, 1, 8);
}

double cycles_per_step(int64_t rows, int64_t vectors, const Target& target) {
  // A tile that only just covers the latency falls behind at every hiccup.
  return std::max({static_cast<double>(rows * vectors) / target.fma_ports,
                   static_cast<double>(rows + vectors) / target.loads_in_a_cycle, target.fma_latency * 1.1});
}

Exprs vectors_across(int64_t count, int64_t lanes) {
  return map(iota(0, ceil_div(count, lanes)), [&](int64_t v) {
    return v * lanes + arith::lane_index(static_cast<int>(std::min(lanes, count - v * lanes)));
  });
}

void Tile::add_by_rows(loop::Builder& b, const te::Index& k, const Exprs& columns, Sums sum) const {
  auto once = [&](const char* name, const Expr& load) {
    return load->dtype == dtype ? b.let(name, load) : load;
  };
  auto add_product = [&](const Expr& element, const Expr& weight) {
    if (element->dtype == dtype) return fma(element, weight, *sum);
    if (!terms.in_pairs) return dot({element->dtype, weight->dtype, dtype}, element, weight, *sum);
    return is_signed(weight->dtype) ? dot_in_pairs(element, weight, 1, *sum)
                                    : dot_in_pairs(weight, element, 1, *sum);
  };
  Exprs weights = map(columns, [&](const Expr& column) { return once("weight", right(k, column)); });
  for (int64_t row = 0; row < height; ++row) {
    Expr element = left(row, k);
    if (terms.in_lanes) element = load(element->args[0], element->args[1] + columns[0] % terms.interleave);
    element = once("element", element);
    for (const Expr& weight : weights) {
      b.assign(*sum, add_product(element, weight));
      ++sum;
    }
  }
}

void Tile::add_by_squares(loop::Builder& b, const te::Index& k, Sums sum) const {
  for (int64_t row = 0; row < height; row += 2) {
    Expr upper = left(row, k), lower = left(std::min(row + 1, height - 1), k);
    for (int64_t column = 0; column < width; column += 2, ++sum) {
      Expr columns = right(k, column);
      b.assign(*sum, dot_square({upper->dtype, columns->dtype, dtype}, upper, lower, columns, *sum));
    }
  }
}

Exprs Tile::rows_of_squares(const Exprs& squares) const {
  Expr lane = arith::lane_index(4);
  return map(iota(0, height * width / 4), [&](int64_t n) {
    int64_t row = n * 4 / width, first = (row / 2 * width + n * 4 % width) / 2;
    return shuffle(squares[first], squares[first + 1], lane / 2 * 4 + lane % 2 + row % 2 * 2);
  });
}

Exprs Tile::add_neighbours(const Exprs& sums) const {
  int64_t vectors = std::ssize(sums) / height;
  Expr even = 2 * arith::lane_index(sums[0]->lanes);
  Exprs halved;
  for (int64_t row = 0; row < height; ++row) {
    for (int64_t v = 0; v < vectors; v += 2) {
      const Expr &low = sums[row * vectors + v], &high = sums[row * vectors + std::min(v + 1, vectors - 1)];
      halved.push_back(shuffle(low, high, even) + shuffle(low, high, even + 1));
    }
  }
  return halved;
}

Exprs Tile::multiply(loop::Builder& b, const Target& target) const {
  Exprs columns = vectors_across(width * terms.lanes_per_column(), target.lanes(dtype)), sums;
  FERRULE_ASSERT(!terms.in_squares || (!start && columns.back()->lanes == 4));
  // A low tile has too few sums to hide their latency, so its unrolled steps take turns among copies of them.
  int64_t count = round_up(height, terms.in_squares ? 2 : 1) * std::ssize(columns);
  int64_t copies =
      std::clamp<int64_t>(int64_t{target.fma_ports} * target.fma_latency / count, 1, unrolled_steps);
  for (int64_t i = 0; i < copies * count; ++i) {
    const Expr& column = columns[i % columns.size()];
    Expr first = start && i < count ? start(i / std::ssize(columns), column) : arith::integer(dtype, 0);
    sums.push_back(b.local("sum", first, column->lanes));
  }

  auto step = [&](const te::Index& k, int64_t turn) {
    if (prepare) prepare(k);
    auto own = sums.cbegin() + turn % copies * count;
    terms.in_squares ? add_by_squares(b, k, own) : add_by_rows(b, k, columns, own);
    b.intrinsic(loop::IntrinsicKind::KeepOrder);
  };
  const Expr& inner = depth.back();
  Expr rounds = inner / unrolled_steps;
  b.nest(sublist(depth, 0, std::ssize(depth) - 1), [&](const te::Index& outer) {
    b.loop("k", rounds, [&](const Expr& k) {
      if (meanwhile)
        meanwhile(flatten(concat(outer, {k}),
                          with_entry(depth, std::ssize(outer), ceil_div(inner, unrolled_steps))));
      for (int64_t u = 0; u < unrolled_steps; ++u) step(concat(outer, {k * unrolled_steps + u}), u);
    });
    b.loop("k", rounds * unrolled_steps, inner, [&](const Expr& k) { step(concat(outer, {k}), 0); });
  });
  for (int64_t i = count; i < std::ssize(sums); ++i) sums[i % count] = sums[i % count] + sums[i];
  sums.resize(count);
  for (int64_t apart = terms.lanes_per_column(); apart > 1; apart /= 2) sums = add_neighbours(sums);
  return terms.in_squares ? rows_of_squares(sums) : sums;
}

}  // namespace ferrule::kernels
