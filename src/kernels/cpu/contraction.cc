#include "kernels/cpu/contraction.h"

#include <set>

#include "arith/rewrite.h"
#include "kernels/cpu/auto_schedule.h"

namespace ferrule::kernels {
namespace {

constexpr int64_t depth_unroll = 4;
constexpr int64_t cache_line = 64;

/// A tile holds its sums, one row of the panel and one broadcast element. Past 8 rows, the row pointers
/// would crowd the general registers.
int64_t most_rows(int64_t vectors, const Target& target) {
  return std::clamp<int64_t>((target.vector_registers - vectors - 1) / vectors, 1, 8);
}

/// For one step of the depth, whichever is slowest: the FMAs, the loads, or one sum's latency.
double cycles_per_step(int64_t rows, int64_t vectors, const Target& target) {
  // A tile that only just covers the latency falls behind at every hiccup.
  return std::max({static_cast<double>(rows * vectors) / target.fma_ports,
                   static_cast<double>(rows + vectors) / target.load_ports, target.fma_latency * 1.1});
}

/// Divides `total` things into `parts` runs whose lengths differ by at most one, longer ones first.
struct EvenSplit {
  Expr shortest, longer;

  EvenSplit(loop::Builder& b, const Expr& total, const Expr& parts)
      : shortest(b.let_index("shortest", total / max(parts, 1), total + 1)),
        longer(b.let_index("longer", total % max(parts, 1), total + 1)) {}
  Expr start(const Expr& part) const { return part * shortest + min(part, longer); }
  Expr length(const Expr& part) const { return shortest + select(part < longer, 1, 0); }
};

class ContractionWriter {
 public:
  ContractionWriter(loop::Builder& b, const Contraction& c, const Group& group, const Target& target)
      : b_(b),
        c_(c),
        group_(group),
        target_(target),
        dtype_(c.panels.dtype()),
        lanes_(target.lanes(dtype_)),
        width_(c.panels.dim(-1)->value),
        depth_(product(c.depth)),
        height_(most_rows(ceil_div(width_, lanes_), target)) {}

  void write() {
    Expr tiles = ceil_div(c_.rows, height_), panels = c_.panels.dim(-3);
    Expr blocks = block_count(tiles, panels);
    EvenSplit rows_of_tile(b_, c_.rows, tiles), tiles_of_block(b_, tiles, blocks);
    sums_ = b_.scratch("sums", dtype_, height_ * width_);
    Expr block_rows = ceil_div(tiles, max(blocks, 1)) * height_, staged_block;
    if (!reads_left_in_place()) {
      staged_ = b_.scratch("left", dtype_, block_rows * depth_);
      staged_block = b_.local("staged_block", -1);
    }

    // Panels are innermost: a block of rows stays in the cache while the panels pass by.
    Expr cycles = product(c_.batch) * tiles * panels * (depth_ + 16) *
                  static_cast<int64_t>(cycles_per_step(height_, ceil_div(width_, lanes_), target_));
    Exprs outer = concat(c_.batch, {blocks});
    b_.parallel(concat(outer, {panels}), cycles, [&](const Index& item) {
      batch_ = sublist(item, 0, std::ssize(c_.batch));
      panel_ = item.back();
      const Expr& block = item[item.size() - 2];
      Expr first_tile = b_.let_index("first_tile", tiles_of_block.start(block), tiles);
      Expr tile_count = b_.let_index("tile_count", tiles_of_block.length(block), tiles + 1);
      if (staged_.defined()) {
        first_staged_ = b_.let_index("first_staged", rows_of_tile.start(first_tile), c_.rows);
        Expr number = flatten(sublist(item, 0, std::ssize(outer)), outer);
        b_.when(!eq(staged_block, number), [&] {
          stage_left(b_.let_index("count", rows_of_tile.start(first_tile + tile_count) - first_staged_,
                                  c_.rows + 1));
          b_.assign(staged_block, number);
        });
      }
      b_.loop("tile", tile_count, [&](const Expr& tile) {
        Expr row = b_.let_index("row", rows_of_tile.start(first_tile + tile), c_.rows);
        Expr count = b_.let_index("count", rows_of_tile.length(first_tile + tile), height_ + 1);
        multiply_any_height(tile_heights(), row, count, tile);
        finish_tile(row, count);
      });
    });
  }

 private:
  /// Enough blocks that each one's rows and results fit in half of the L2 cache, and that there is work for
  /// many threads. But panels too large for the cache are fetched again for each block, so those get few.
  Expr block_count(const Expr& tiles, const Expr& panels) const {
    constexpr int64_t many_items = 32, tiles_per_fetch = 24;
    int64_t budget = target_.l2_bytes / 2 / byte_size(dtype_), depth = estimate(depth_),
            columns = estimate(c_.columns);
    // Windows overlap, so a row brings in only its innermost run.
    int64_t fitting =
        budget / std::max<int64_t>(estimate(c_.depth.back()) + std::min(columns, 4 * depth), 1) / height_;
    int64_t per_block = std::max(fitting, depth * columns > budget ? tiles_per_fetch : 4);
    return min(max(ceil_div(tiles, per_block), ceil_div(many_items, max(product(c_.batch) * panels, 1))),
               tiles);
  }

  bool reads_left_in_place() const {
    Index batch = map(c_.batch, [](const Expr& size) { return index_var("b", size); });
    Index k = map(c_.depth, [](const Expr& size) { return index_var("k", size); });
    Expr element = te::inline_reads(c_.left(batch, index_var("row", c_.rows), k));
    if (element->op != arith::Op::Load) return false;
    std::optional<arith::Linear> line = linear_in(element->args[1], k.back());
    return line && (line->stride == 1 || c_.depth.back() == 1) &&
           find_all(element, arith::Op::Checked).empty();
  }

  void stage_left(const Expr& count) {
    te::Tensor rows = te::compute(concat({count}, c_.depth), [&](const Index& i) {
      return c_.left(batch_, first_staged_ + i[0], sublist(i, 1, std::ssize(i)));
    });
    lower_scheduled(b_, te::Assignment::of(rows, staged_), target_, Threading::Serial);
  }

  Expr left(const Expr& row, const Index& k) const {
    if (staged_.defined()) return load(staged_, (row - first_staged_) * depth_ + flatten(k, c_.depth));
    return te::inline_reads(c_.left(batch_, row, k));
  }

  Expr right(const Expr& k, const Expr& column) const {
    return te::inline_reads(c_.panels(concat(c_.panel_batch(batch_), {panel_, k, column})));
  }

  /// The heights to generate, tallest first. Tiles are split evenly, so known rows need at most two.
  Ints tile_heights() const {
    std::set<int64_t, std::greater<>> heights = {height_, height_ - 1, height_ - 2, 1};
    if (std::optional<int64_t> rows = as_int(c_.rows)) {
      int64_t tiles = ceil_div(*rows, height_);
      heights = {ceil_div(*rows, tiles), *rows / tiles};
    }
    return {heights.begin(), heights.lower_bound(0)};
  }

  void multiply_any_height(const Ints& heights, const Expr& row, const Expr& count, const Expr& tile) {
    int64_t next = heights.size() > 1 ? heights[1] : heights[0] - 1;
    // A tile that may be taller than needed repeats its last row.
    auto multiply_first = [&] {
      multiply(heights[0], row, next == heights[0] - 1 ? Expr(next) : count - 1, tile);
    };
    if (heights.size() == 1) return multiply_first();
    b_.when(count > next, multiply_first,
            [&] { multiply_any_height(sublist(heights, 1, std::ssize(heights)), row, count, tile); });
  }

  /// The columns of each vector in a row of `count` columns.
  static Exprs vectors_across(int64_t count, int64_t lanes) {
    return map(iota(0, ceil_div(count, lanes)), [&](int64_t v) {
      return v * lanes + arith::lane_index(static_cast<int>(std::min(lanes, count - v * lanes)));
    });
  }

  /// Leaves the products of `height` rows and the current panel in `sums_`.
  void multiply(int64_t height, const Expr& first_row, const Expr& last, const Expr& tile) {
    Exprs columns = vectors_across(width_, lanes_), rows, sums;
    for (int64_t r = 0; r < height; ++r) rows.push_back(first_row + min(r, last));
    // A low tile has too few sums to hide their latency, so its unrolled steps take turns among copies of
    // them.
    int64_t count = height * std::ssize(columns);
    int64_t copies =
        std::clamp<int64_t>(int64_t{target_.fma_ports} * target_.fma_latency / count, 1, depth_unroll);
    for (int64_t i = 0; i < copies * count; ++i)
      sums.push_back(b_.local("sum", arith::integer(dtype_, 0), columns[i % columns.size()]->lanes));
    auto step = [&](const Index& k, int64_t turn) {
      Exprs weights = map(
          columns, [&](const Expr& column) { return b_.let("weight", right(flatten(k, c_.depth), column)); });
      auto sum = sums.begin() + turn % copies * count;
      for (const Expr& row : rows) {
        Expr element = b_.let("element", left(row, k));
        for (const Expr& weight : weights) {
          b_.assign(*sum, fma(element, weight, *sum));
          ++sum;
        }
      }
    };
    const Expr& inner = c_.depth.back();
    b_.nest(sublist(c_.depth, 0, std::ssize(c_.depth) - 1), [&](const Index& outer) {
      b_.loop("k", inner / depth_unroll, [&](const Expr& k) {
        // A low tile is alone, and only streams the panels in order. The hardware follows that better
        // unaided.
        if (copies == 1)
          prefetch_next_panel(flatten(concat(outer, {k}),
                                      with_entry(c_.depth, std::ssize(outer), ceil_div(inner, depth_unroll))),
                              tile);
        for (int64_t u = 0; u < depth_unroll; ++u) step(concat(outer, {k * depth_unroll + u}), u);
      });
      b_.loop("k", inner / depth_unroll * depth_unroll, inner,
              [&](const Expr& k) { step(concat(outer, {k}), 0); });
    });
    for (int64_t i = count; i < std::ssize(sums); ++i) sums[i % count] = sums[i % count] + sums[i];
    for (int64_t i = 0; i < count; ++i)
      b_.store(sums_, i / std::ssize(columns) * width_ + columns[i % std::ssize(columns)], sums[i]);
  }

  /// Weights come from main memory. Each of a block's first tiles fetches a consecutive share of the next
  /// panel, a line or so for each unrolled step, so that the transfer hides behind the arithmetic.
  void prefetch_next_panel(const Expr& step_in_tile, const Expr& tile) {
    if (estimate(product(c_.panels.shape())) * byte_size(dtype_) < target_.l2_bytes / 8) return;
    int64_t line = cache_line / byte_size(dtype_), consumed = ceil_div(depth_unroll * width_, line);
    int64_t lines = ceil_div(consumed, ceil_div(as_int(c_.rows).value_or(INT32_MAX), height_));
    Expr panel = right(0, 0), steps = ceil_div(depth_, depth_unroll);
    Expr step = min(tile, ceil_div(consumed, lines) - 1) * steps + step_in_tile;
    for (int64_t i = 0; i < lines; ++i)
      b_.prefetch(panel->args[0], panel->args[1] + depth_ * width_ + (step * lines + i) * line);
  }

  /// The epilogue reads the sums back in a loop over rows, so its code appears once for all heights.
  void finish_tile(const Expr& first_row, const Expr& count) {
    // One wide vector interleaves the long chains of an activation. A transpose may split a row finer.
    int64_t lanes = group_.transposes() ? lanes_ : width_;
    auto finish = [&](int64_t columns, const Expr& limit) {
      b_.loop("r", count, [&](const Expr& r) {
        Expr row = b_.let_index("row", first_row + r, c_.rows);
        for (const Expr& column : vectors_across(columns, lanes)) {
          group_.finish(b_, c_.position(batch_, row, panel_ * width_ + column),
                        load(sums_, r * width_ + column), column < limit);
        }
      });
    };
    Expr ragged = c_.columns % width_;
    if (ragged == 0) return finish(width_, width_);
    b_.when(
        panel_ < c_.columns / width_, [&] { finish(width_, width_); },
        [&] { finish(as_int(ragged).value_or(width_), ragged); });
  }

  loop::Builder& b_;
  const Contraction& c_;
  const Group& group_;
  const Target& target_;
  DType dtype_;
  int64_t lanes_, width_;
  Expr depth_;
  int64_t height_;

  Expr sums_, staged_;
  // Of the item being written.
  Index batch_;
  Expr panel_, first_staged_;
};

}  // namespace

int64_t choose_panel_width(const Expr& columns, DType dtype, const Target& target) {
  int64_t lanes = target.lanes(dtype), count = std::max<int64_t>(estimate(columns), 1);
  auto cost = [&](int64_t vectors) {
    int64_t rows = most_rows(vectors, target);
    double cycles = cycles_per_step(rows, vectors, target) *
                    static_cast<double>(ceil_div(count, vectors * lanes)) / static_cast<double>(rows);
    // Between near equals, prefer the tile that streams less of the panel for each FMA.
    return cycles * (1 + 0.25 / static_cast<double>(rows) + 0.05 / static_cast<double>(vectors));
  };
  return lanes * std::ranges::min(iota(1, 5), {}, cost);
}

void generate_contraction(loop::Builder& b, const Contraction& contraction, const Group& group,
                          const Target& target) {
  ContractionWriter(b, contraction, group, target).write();
}

}  // namespace ferrule::kernels
