#include "kernels/cpu/prefetch.h"

#include "arith/rewrite.h"

namespace ferrule::kernels {

std::pair<Expr, int64_t> fastest_stream(const Expr& formula, const Expr& k) {
  std::pair<Expr, int64_t> fastest;
  for (const Expr& loaded : find_all(formula, arith::Op::Load)) {
    const Expr& at = loaded->args[1];
    int64_t bytes = as_int(substitute(at, k, Tile::unrolled_steps) - substitute(at, k, 0)).value_or(0) *
                    byte_size(loaded->dtype);
    if (bytes > fastest.second) fastest = {loaded, bytes};
  }
  return fastest;
}

// A core keeps more reads in flight over several pages than along one. So while the loop goes through a few
// pages in order, this goes through the next few side by side.
void stream_ahead(loop::Builder& b, const Expr& first, int64_t bytes) {
  constexpr int64_t pages = 4, page_bytes = 4096;
  int64_t size = byte_size(first->dtype), length = bytes / size;
  auto in_a_page = static_cast<int64_t>(std::bit_floor<uint64_t>(ceil_div(page_bytes, bytes)));
  Expr piece = first->args[1] / length, turn = piece % (pages * in_a_page);
  Expr ahead = piece - turn + (pages + turn % pages) * in_a_page + turn / pages;
  for (int64_t offset = 0; offset < length; offset += cache_line / size)
    b.prefetch(first->args[0], ahead * length + offset, /*cache_level=*/1);
}

WeightStream::WeightStream(loop::Builder& b, const Expr& formula, const Expr& k, const Expr& start,
                           const Expr& length, const Expr& tiles)
    : b_(b), k_(k), is_alone_(tiles <= 1) {
  std::tie(first_, bytes_) = fastest_stream(formula, k);
  if (bytes_ == 0) return;
  int64_t consumed = ceil_div(bytes_, cache_line);
  lines_ = b.let_index("lines", ceil_div(consumed, max(tiles, 1)), consumed + 1);
  next_ = b.local("next", substitute(first_->args[1], k, start));
  end_ = b.let("end", next_ + ceil_div(length, Tile::unrolled_steps) * (bytes_ / byte_size(first_->dtype)));
}

void WeightStream::fetch_share(const Expr& step) const {
  if (bytes_ == 0) return;
  auto fetch_line = [&](const Expr& /*number*/) {
    b_.prefetch(first_->args[0], next_);
    b_.assign(next_, next_ + cache_line / byte_size(first_->dtype));
  };
  b_.when(next_ < end_, [&] {
    b_.when(is_alone_, [&] { fetch_alone(step); }, [&] { b_.loop("line", max(lines_, 1), fetch_line); });
  });
}

void WeightStream::fetch_alone(const Expr& step) const {
  if (bytes_ > 0) stream_ahead(b_, substitute(first_, k_, step), bytes_);
}

PatchStream::PatchStream(loop::Builder& b, const Expr& rows, const Expr& columns, const Element& element,
                         const Expr& rounds)
    : b_(b) {
  Expr first = element(0, 0);
  buffer_ = first->args[0];
  int64_t in_a_line = cache_line / byte_size(first->dtype);
  Expr lines_in_a_row = ceil_div(columns, in_a_line) + 1;  // It may start within one.
  row_length_ = b.let("row_length", lines_in_a_row * in_a_line);
  stride_ = b.let("stride", element(1, 0)->args[1] - first->args[1]);
  lines_ = b.let("lines", ceil_div(rows * lines_in_a_row, max(rounds, 1)));
  next_ = b.local("next", first->args[1]);
  end_of_row_ = b.local("end_of_row", next_ + row_length_);
  end_ = b.let("end", next_ + rows * stride_);
}

void PatchStream::fetch_share() const {
  b_.when(next_ < end_, [&] {
    b_.loop("line", lines_, [&](const Expr& /*number*/) {
      b_.prefetch(buffer_, next_);
      b_.assign(next_, next_ + cache_line / byte_size(buffer_->dtype));
      b_.when(eq(next_, end_of_row_), [&] {
        b_.assign(end_of_row_, end_of_row_ + stride_);
        b_.assign(next_, end_of_row_ - row_length_);
      });
    });
  });
}

void prefetch_for_finish(loop::Builder& b, const Contraction& contraction, const TileResult& tile,
                         int64_t rounds, const Expr& round, const Target& target) {
  constexpr int64_t most_rounds = 256;
  const Contraction& c = contraction;
  int64_t bytes =
      estimate(product(c.batch) * c.rows * c.columns) * byte_size(c.terms.sum_of(c.panels.dtype()));
  if (!c.touched || rounds < 1 || rounds > most_rounds || bytes < target.l2_bytes / 2) return;
  bool is_turned = c.portion == Contraction::Portion::Column;
  Expr row = index_var("row", c.rows), column = index_var("column", c.columns);
  auto fetch = [&](const Expr& at, const Expr& own_row) {
    int64_t in_a_line = cache_line / byte_size(at->dtype);
    for (int64_t offset = 0; offset < c.panel_width(); offset += in_a_line) {
      // If the result is turned, the rows that share lines take turns among the columns.
      Expr own_column = tile.column + offset + (is_turned ? own_row % in_a_line : 0);
      b.prefetch(at->args[0], substitute(at->args[1], arith::pair_up({row, column}, {own_row, own_column})));
    }
  };
  auto every = static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(rounds / tile.height, 1)));
  int64_t at_once = ceil_div(tile.height, rounds);
  b.when(eq(round % every, 0), [&] {
    for (const Expr& at : c.touched(tile.batch, row, column)) {
      const Expr& index = at->args[1];
      bool streams = mentions(index, row) && mentions(index, column) && te::is_harmless(index) &&
                     is_contiguous(index, is_turned ? row : column);
      for (int64_t r = 0; streams && r < at_once; ++r) fetch(at, tile.row + round / every * at_once + r);
    }
  });
}

}  // namespace ferrule::kernels
