#include "kernels/cpu/contraction.h"

#include <set>

#include "arith/rewrite.h"
#include "kernels/cpu/left_rows.h"
#include "kernels/cpu/matrix_tile.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/turn.h"

namespace ferrule::kernels {
namespace {

class ContractionWriter {
 public:
  ContractionWriter(loop::Builder& b, const Contraction& c, const Target& target)
      : b_(b),
        c_(c),
        target_(target),
        dtype_(c.terms.sum_of(c.panels.dtype())),
        lanes_(target.lanes(dtype_)),
        width_(c.panel_width()),
        pitch_(round_up(width_, lanes_)),
        vectors_(ceil_div(width_ * c.terms.lanes_per_column(), lanes_)),
        height_(most_tile_rows(vectors_, target, c.terms)),
        steps_(with_entry(c.depth, std::ssize(c.depth) - 1, c.depth.back() / c.terms.interleave)) {
    if (c.terms.by_matrices) {
      height_ = MatrixTile::most_rows;
      steps_ = {c.panels.dim(-2)};
    }
    if (c.tiling.tile_rows > 0) height_ = std::min(height_, c.tiling.tile_rows);
    Index anywhere = map(c.panels.shape(), [](const Expr& size) { return index_var("i", size); });
    if (c.storage != Storage::Panels) {
      tallest_decoding_tile_ = 0;
    } else if (te::inline_reads(c.panels(anywhere))->op != arith::Op::Load) {
      // A dot product takes its operands from memory.
      tallest_decoding_tile_ = c.terms.interleave > 1 ? 0 : is_true(c.rows <= height_) ? height_ : 1;
    }
    heights_ = choose_heights();
    part_length_ = choose_part_length();
  }

  void write_all() {
    Expr tiles = ceil_div(c_.rows, height_), panels = c_.panels.dim(-3),
         shared_panels = c_.prepare ? 1 : panels;
    Expr fewest = min(ceil_div(tiles, tiles_per_block()), tiles),
         most_rows = ceil_div(tiles, max(fewest, 1)) * height_;
    // More blocks read the panels more often, but every task needs work.
    int64_t block_axis = std::ssize(c_.batch) - (c_.batch_shares_rows ? 1 : 0);
    Expr others = product(sublist(c_.batch, 0, block_axis)) * shared_panels;
    // Neighbouring bands of a picture both compute the lines that they share, so one for each thread will do.
    Expr sharers = is_banded() ? b_.cpu_threads() : b_.tasks();
    Expr blocks = max(fewest, ceil_div(sharers, max(others, 1))), bands = bands_of_rows();
    blocks = min(ceil_div(blocks, bands) * bands, tiles);
    EvenSplit rows_of_tile(b_, c_.rows, tiles), tiles_of_block(b_, tiles, blocks);
    if (std::optional<int64_t> rows = as_int(c_.rows))
      heights_ = {ceil_div(*rows, tiles->value), *rows / tiles->value};
    allocate(most_rows);
    if (c_.terms.by_matrices) matrices_.emplace(b_, ceil_div(c_.rows, max(tiles, 1)), steps_[0]);
    Expr staged_block = left_->is_staged() ? b_.local("staged_block", -1) : Expr();

    // Panels are innermost: a block of rows stays in the cache while the panels pass by.
    Expr cycles =
        product(c_.batch) * tiles * panels * (product(steps_) + 16) *
        (matrices_ ? width_ / 4 : static_cast<int64_t>(cycles_per_step(height_, vectors_, target_)));
    Exprs outer = c_.batch;
    outer.insert(outer.begin() + block_axis, blocks);
    b_.parallel(concat(outer, {shared_panels}), cycles, [&](const Index& item) {
      const Expr& block = item[block_axis];
      Index batch = sublist(item, 0, std::ssize(outer));
      batch.erase(batch.begin() + block_axis);
      Expr first_tile = b_.let_index("first_tile", tiles_of_block.start(block), tiles);
      Expr tile_count = b_.let_index("tile_count", tiles_of_block.length(block), tiles + 1);
      Expr first = b_.let_index("first", rows_of_tile.start(first_tile), c_.rows);
      Expr count = b_.let_index("count", rows_of_tile.start(first_tile + tile_count) - first, c_.rows + 1);
      block_ = {batch, first, count, most_rows};
      if (c_.prepare) return multiply_all_panels(tile_count, rows_of_tile, first_tile, 0);
      if (left_->is_staged()) {
        Expr number = flatten(sublist(item, 0, std::ssize(outer)), outer);
        b_.when(!eq(staged_block, number), [&] {
          left_->stage(block_);
          b_.assign(staged_block, number);
        });
      }
      multiply_panel(item.back(), tile_count, rows_of_tile, first_tile, 0);
    });
  }

  void write_rows(const RowBlock& rows) {
    block_ = rows;
    allocate(rows.most);
    Expr tiles = b_.let_index("tiles", ceil_div(rows.count, height_), rows.most + 1);
    multiply_all_panels(tiles, EvenSplit(b_, rows.count, tiles), 0, rows.first);
  }

 private:
  using Storage = Contraction::Storage;
  using Heights = std::set<int64_t, std::greater<>>;

  // ---- Blocking ----

  /// For an open number of rows. Only a few are split into lower tiles. A picture has more, and one that is
  /// worth taking in bands has many. A lone row that decodes narrow weights for itself needs a tile of its
  /// own.
  Heights choose_heights() const {
    if (c_.row_shape.empty()) return {height_, height_ - 1, height_ - 2, 1};
    return is_banded() && !shares_decoding() ? Heights{height_} : Heights{height_, height_ - 1, 1};
  }

  /// A block's rows and results should fit in half of the L2 cache. But panels too large for the cache are
  /// fetched again for each block, so those get larger ones.
  Expr tiles_per_block() const {
    constexpr int64_t tiles_per_fetch = 24, rows_to_turn = 192, short_sum = 32, rows_to_store = 36;
    if (c_.tiling.block_tiles > 0) return c_.tiling.block_tiles;
    if (c_.prepare) return max(ceil_div(c_.prepared_rows, height_), 1);
    int64_t budget = target_.l2_bytes / 2 / byte_size(dtype_), depth = estimate(product(steps_)),
            columns = estimate(c_.columns);
    // After a short sum the stores take the time, and the prefetcher follows only so many rows of them.
    if (depth <= short_sum && !finishes_columns() && !c_.terms.by_matrices && depth * columns <= budget)
      return ceil_div(rows_to_store, height_);
    // Windows overlap, so a row that is read in place brings in only its innermost run.
    int64_t run = c_.centre.defined() || c_.terms.by_matrices ? depth : estimate(steps_.back());
    int64_t fitting = budget / std::max<int64_t>(run + std::min(columns, 4 * depth), 1) / height_;
    if (c_.batch_shares_rows) fitting /= std::max<int64_t>(estimate(c_.batch.back()), 1);
    if (finishes_columns()) fitting = std::min(fitting, rows_to_turn / height_);
    return std::max(
        fitting, depth * columns > budget ? ceil_div(tiles_per_fetch * 8, std::max<int64_t>(height_, 8)) : 4);
  }

  /// Where the panels are small, each thread takes a band of rows through all of them. It has likely just
  /// written those rows, and nobody else need fetch or stage them.
  Expr bands_of_rows() const {
    constexpr int64_t columns_for_each_row = 8;
    if (product(c_.batch) != 1 || panel_bytes() > target_.l2_bytes) return 1;
    return select(c_.rows * columns_for_each_row >= c_.columns * b_.cpu_threads(), b_.cpu_threads(), 1);
  }

  int64_t panel_bytes() const { return estimate(product(c_.panels.shape())) * byte_size(c_.panels.dtype()); }

  bool prefetches() const { return panel_bytes() >= target_.l2_bytes / 8; }

  /// How much of the outermost loop of the depth a block takes at a time. A thread waits for its first part
  /// of the weights, and fetches each later one during the one before. So the fewer rows share them, the
  /// shorter parts should be. Each part's sums start from zero, so parts also keep a long sum of floats from
  /// swallowing its terms.
  Expr choose_part_length() const {
    constexpr int64_t few_rows = 192;
    std::optional<int64_t> inner = as_int(inner_steps());
    if (!inner) return 1;
    if (c_.terms.by_matrices) return steps_[0];
    int64_t longest = is_float(dtype_) ? target_.large(4096) : INT32_MAX;
    if ((!is_true(c_.rows <= height_) || shares_decoding()) && c_.tiling.depth_parts <= 0) {
      int64_t bytes =
          target_.large(estimate(c_.rows) <= few_rows && prefetches() && !c_.prepare ? 32 << 10 : 96 << 10);
      longest = std::min(longest, bytes / (vectors_ * target_.vector_bytes));
    }
    longest = std::max<int64_t>(longest, 1);
    int64_t length = ceil_div(longest, std::max<int64_t>(*inner, 1));
    if (std::optional<int64_t> known = as_int(steps_[0]))
      length =
          ceil_div(*known, std::max({ceil_div(*known * *inner, longest), c_.tiling.depth_parts, int64_t{1}}));
    length = round_up(length, steps_.size() == 1 ? Tile::unrolled_steps : 1);
    if (c_.storage == Storage::Columns) length = round_up(length, lanes_);
    return is_true(steps_[0] <= length) ? steps_[0] : length;
  }

  bool is_banded() const { return c_.prepare && !c_.row_shape.empty(); }
  bool has_parts() const { return part_length_ != steps_[0]; }
  bool finishes_columns() const { return c_.portion == Contraction::Portion::Column; }
  /// Or else those of one tile at a time.
  bool keeps_sums_of_block() const { return has_parts() || finishes_columns(); }
  bool shares_decoding() const { return tallest_decoding_tile_ < height_; }
  /// For each step of the outermost loop.
  Expr inner_steps() const { return product(sublist(steps_, 1, std::ssize(steps_))); }

  /// Of the outermost loop.
  struct Part {
    Expr number, start, length;
  };

  Part part_at(const Expr& number) {
    Expr start = number * part_length_;
    if (!has_parts() || steps_[0] % part_length_ == 0) return {number, start, part_length_};
    return {number, start, b_.let_index("length", min(part_length_, steps_[0] - start), part_length_ + 1)};
  }

  // ---- Operands ----

  void allocate(const Expr& most_rows) {
    int64_t spare_rows = c_.terms.by_matrices ? MatrixTile::most_rows : 0;
    sums_ =
        b_.scratch("sums", dtype_,
                   (keeps_sums_of_block() ? most_rows + spare_rows : std::max(height_, spare_rows)) * pitch_);
    if (shares_decoding())
      decoded_ = b_.scratch("decoded", c_.panels.dtype(), part_length_ * inner_steps() * c_.panels.dim(-1));
    left_.emplace(b_, c_, most_rows, target_);
  }

  Expr panel_element(const Expr& step, const Expr& offset) const {
    return te::inline_reads(c_.panels(concat(c_.panel_batch(block_.batch), {panel_, step, offset})));
  }

  /// From `step` of the panel to `place` in the part's decoded copy.
  void decode(const Expr& step, const Expr& place) {
    int64_t length = c_.panels.dim(-1)->value;
    for (const Expr& offset : vectors_across(length, lanes_ * c_.terms.interleave))
      b_.store(decoded_, place * length + offset, panel_element(step, offset));
  }

  /// The same for all of a part, whose columns lie in memory as rows.
  void turn_part(const Part& part) {
    int64_t band = width_ % lanes_ == 0 ? lanes_ : width_;
    b_.loop("band", width_ / band, [&](const Expr& number) {
      Turn turn{dtype_, band, part.length, band};
      turn.read = [&](const Expr& column, const Expr& steps) {
        return panel_element(part.start + steps, number * band + column);
      };
      turn.write = [&](const Expr& columns, const Expr& step, const Expr& elements, const Expr& mask) {
        b_.store(decoded_, step * width_ + number * band + columns, elements, mask);
      };
      turn.emit(b_);
    });
  }

  /// Sets up the fetching of what follows this part, for its tiles to do.
  void look_past(const Part& part, const Expr& tiles) {
    Expr end = part.start + part.length, length = min(part_length_, steps_[0]) * inner_steps();
    if (c_.storage == Storage::Panels) {
      Expr k = index_var("k", product(steps_));
      weights_.emplace(b_, panel_element(k, 0), k, end * inner_steps(), length, tiles);
      return;
    }
    Expr panel = b_.let("panel", panel_ + select(end < steps_[0], 0, 1)),
         start = b_.let("start", select(end < steps_[0], end, 0));
    auto element = [&](const Expr& step, const Expr& column) {
      return find_all(te::inline_reads(c_.panels({panel, start + step, column})), arith::Op::Load)[0];
    };
    Expr rounds = tiles * (part.length / Tile::unrolled_steps);
    if (c_.storage == Storage::Rows) {
      patch_.emplace(b_, length, width_, element, rounds);
    } else {
      patch_.emplace(
          b_, width_, length, [&](const Expr& column, const Expr& step) { return element(step, column); },
          rounds);
    }
  }

  // ---- Tiles ----

  void multiply_all_panels(const Expr& tiles, const EvenSplit& split, const Expr& first_tile,
                           const Expr& origin) {
    if (c_.prepare) c_.prepare(block_);
    if (left_->is_staged()) left_->stage(block_);
    b_.loop("panel", c_.panels.dim(-3),
            [&](const Expr& panel) { multiply_panel(panel, tiles, split, first_tile, origin); });
  }

  /// The block has `tiles` of the runs in `split`, which counts rows from `origin`.
  void multiply_panel(const Expr& panel, const Expr& tiles, const EvenSplit& split, const Expr& first_tile,
                      const Expr& origin) {
    panel_ = panel;
    Expr parts = has_parts() ? max(ceil_div(steps_[0], part_length_), 1) : 1;
    b_.loop("part", parts, [&](const Expr& number) {
      Part part = part_at(number);
      if (prefetches()) look_past(part, tiles);
      if (c_.storage == Storage::Columns) turn_part(part);
      b_.loop("tile", tiles, [&](const Expr& tile) {
        Expr row = b_.let_index("row", origin + split.start(first_tile + tile), c_.rows);
        Expr count = b_.let_index("count", split.length(first_tile + tile), height_ + 1);
        Place place{tile, part, row, count, keeps_sums_of_block() ? (row - block_.first) * pitch_ : 0};
        matrices_ ? multiply_matrices(place) : multiply_vectors(place);
        b_.when(eq(number, parts - 1), [&] {
          if (left_->split()) add_rests(place);
          if (!finishes_columns()) finish(place);
        });
      });
    });
    if (finishes_columns()) finish_by_columns();
  }

  struct Place {
    Expr tile;
    Part part;
    Expr row, count;
    Expr sums;  ///< Where the tile's own start.
  };

  void multiply_matrices(const Place& place) {
    if (shares_decoding())
      b_.when(eq(place.tile, 0),
              [&] { b_.loop("step", steps_[0], [&](const Expr& step) { decode(step, step); }); });
    Expr rows = left_->load(block_, place.row, Index(c_.depth.size(), 0));
    Expr panel = shares_decoding() ? load(decoded_, 0) : panel_element(0, 0);
    for (int64_t column = 0; column < width_; column += MatrixTile::most_columns) {
      auto meanwhile = [&](const Expr& round) {
        int64_t count = ceil_div(matrices_->round_length(), Tile::unrolled_steps);
        for (int64_t i = 0; column == 0 && weights_ && i < count; ++i)
          weights_->fetch_share((round * count + i) * Tile::unrolled_steps);
      };
      matrices_->multiply({rows->args[0], rows->args[1], left_->stride()},
                          {panel->args[0], panel->args[1] + column * c_.terms.interleave, c_.panels.dim(-1)},
                          {sums_, place.sums + column, pitch_},
                          std::min(width_ - column, MatrixTile::most_columns), meanwhile);
    }
  }

  void multiply_vectors(const Place& place) {
    bool first_decodes = shares_decoding() && c_.storage != Storage::Columns;
    b_.when(
        first_decodes ? eq(place.tile, 0) && block_.count > tallest_decoding_tile_ : arith::boolean(false),
        [&] { multiply(place, *heights_.begin(), place.count - 1, /*decodes_for_all=*/true); },
        [&] { multiply_any_height(place, {heights_.begin(), heights_.lower_bound(0)}); });
  }

  void multiply_any_height(const Place& place, const Ints& heights) {
    // Below the last height there is nothing, if the rows are known.
    int64_t next = heights.size() > 1 ? heights[1] : is_const(c_.rows) ? heights[0] - 1 : 0;
    // A tile that may be taller than needed repeats its last row.
    auto multiply_first = [&] {
      multiply(place, heights[0], next == heights[0] - 1 ? Expr(next) : place.count - 1);
    };
    if (heights.size() == 1) return multiply_first();
    b_.when(place.count > next, multiply_first,
            [&] { multiply_any_height(place, sublist(heights, 1, std::ssize(heights))); });
  }

  /// Those after the tile's `last` repeat it. Counting spares each row its divisions by open sizes.
  Exprs rows_of(const Place& place, int64_t height, const Expr& last) {
    const Exprs& shape = c_.row_shape;
    if (left_->is_staged() || shape.size() < 2 ||
        std::all_of(shape.begin() + 1, shape.end(), arith::is_const))
      return map(iota(0, height), [&](int64_t r) { return place.row + min(r, last); });
    Index at = unflatten(place.row, shape);
    return map(iota(0, height), [&](int64_t r) {
      Expr carry = select(0 < Expr(r) && r <= last, 1, 0);
      for (size_t axis = shape.size(); axis-- > 0;) {
        Expr next = at[axis] + carry,
             wraps = axis > 0 && r > 0 ? eq(next, shape[axis]) : arith::boolean(false);
        at[axis] = b_.let_index("i", select(wraps, 0, next), shape[axis]);
        carry = select(wraps, 1, 0);
      }
      return flatten(at, shape);
    });
  }

  /// A block's first tile decodes the weights for the others, and hides that behind its own arithmetic.
  void multiply(const Place& place, int64_t height, const Expr& last, bool decodes_for_all = false) {
    const Part& part = place.part;
    auto in_part = [&](const Index& k) { return with_entry(k, 0, k[0] + part.start); };
    Tile tile{dtype_, height, width_, with_entry(steps_, 0, part.length), c_.terms};
    Exprs rows = rows_of(place, height, last);
    tile.left = [&](int64_t r, const Index& k) { return left_->load(block_, rows[r], in_part(k)); };
    tile.right = [&](const Index& k, const Expr& column) {
      Expr offset = column * (c_.terms.interleave / c_.terms.lanes_per_column());
      if (height <= tallest_decoding_tile_) return panel_element(flatten(in_part(k), steps_), offset);
      return load(decoded_, flatten(k, steps_) * c_.panels.dim(-1) + offset);
    };
    if (decodes_for_all)
      tile.prepare = [&](const Index& k) { decode(flatten(in_part(k), steps_), flatten(k, steps_)); };
    tile.meanwhile = [&](const Expr& round) {
      if (c_.lookahead != nullptr)
        c_.lookahead->advance(height * width_ * Tile::unrolled_steps * c_.terms.interleave);
      b_.when(has_parts() ? steps_[0] <= part.start + part_length_ : arith::boolean(true), [&] {
        prefetch_for_finish(b_, c_, {block_.batch, place.row, panel_ * width_, height},
                            estimate(part_length_ * inner_steps()) / Tile::unrolled_steps, round, target_);
      });
      if (patch_) patch_->fetch_share();
      if (!weights_) return;
      Expr step = part.start * inner_steps() + round * Tile::unrolled_steps;
      // A low tile is alone, and fast enough to feel even a needless prefetch.
      if (height > 2) {
        weights_->fetch_share(step);
      } else if (panel_bytes() > target_.l2_bytes) {
        weights_->fetch_alone(step);
      }
    };
    Exprs sums = tile.multiply(b_, target_),
          columns = vectors_across(c_.terms.in_lanes ? pitch_ : width_, lanes_);
    auto store = [&](bool adds) {
      // A repeated row must not add to the sums of the next tile.
      for (int64_t r = 0; r < height; ++r) {
        b_.when(keeps_sums_of_block() ? r <= last : arith::boolean(true), [&] {
          for (size_t v = 0; v < columns.size(); ++v) {
            Expr at = place.sums + r * pitch_ + columns[v];
            const Expr& sum = sums[r * columns.size() + v];
            Expr earlier = adds             ? load(sums_, at)
                           : left_->split() ? left_->split()->offset(rows[r] - block_.first)
                                            : Expr();
            b_.store(sums_, at, earlier.defined() ? earlier + sum : sum);
          }
        });
      }
    };
    b_.when(eq(part.number, 0), [&] { store(false); }, [&] { store(true); });
  }

  void add_rests(const Place& place) {
    Exprs columns = vectors_across(width_, lanes_);
    Expr first = place.row - block_.first;
    auto sums = [&](const Expr& row) {
      return map(columns, [&](const Expr& column) {
        return load(sums_, place.sums + (row - first) * pitch_ + column);
      });
    };
    left_->split()->add_rests(first, place.count, sums, [&](const Expr& step) {
      return map(columns,
                 [&](const Expr& column) { return panel_element(step, column * c_.terms.interleave); });
    });
  }

  /// The epilogue reads the sums back in a loop over rows, so its code appears once for all heights.
  void finish(const Place& place) {
    // One wide vector interleaves the long chains of an activation.
    int64_t lanes = c_.portion == Contraction::Portion::Panel ? width_ : lanes_;
    auto finish_columns = [&](int64_t columns, const Expr& limit) {
      b_.loop("r", place.count, [&](const Expr& r) {
        Expr row = b_.let_index("row", place.row + r, c_.rows);
        for (const Expr& column : vectors_across(columns, lanes)) {
          c_.finish(block_.batch, row, panel_ * width_ + column,
                    load(sums_, place.sums + r * pitch_ + column), column < limit);
        }
      });
    };
    Expr ragged = c_.columns % width_;
    if (ragged == 0) return finish_columns(width_, width_);
    b_.when(
        panel_ < c_.columns / width_, [&] { finish_columns(width_, width_); },
        [&] { finish_columns(as_int(ragged).value_or(width_), ragged); });
  }

  void finish_by_columns() {
    Turn turn{dtype_, block_.count, min(c_.columns - panel_ * width_, width_), block_.most};
    turn.read = [&](const Expr& row, const Expr& column) { return load(sums_, row * pitch_ + column); };
    turn.write = [&](const Expr& row, const Expr& column, const Expr& sums, const Expr& mask) {
      c_.finish(block_.batch, block_.first + row,
                b_.let_index("column", panel_ * width_ + column, c_.columns), sums, mask);
    };
    turn.emit(b_);
  }

  loop::Builder& b_;
  const Contraction& c_;
  const Target& target_;
  DType dtype_;
  int64_t lanes_, width_;
  int64_t pitch_;             ///< From one row of `sums_` to the next.
  int64_t vectors_, height_;  ///< Of a tile.
  Exprs steps_;               ///< The depth, counted in steps.
  Expr part_length_;
  /// The tiles to generate. They are split evenly, so known rows need at most two.
  Heights heights_;

  /// Taller ones read what `decode` has written.
  int64_t tallest_decoding_tile_ = INT64_MAX;

  Expr sums_, decoded_;
  std::optional<LeftRows> left_;
  std::optional<MatrixTile> matrices_;
  // Of the item being written.
  RowBlock block_;
  Expr panel_;
  std::optional<WeightStream> weights_;
  std::optional<PatchStream> patch_;
};

}  // namespace

void generate_contraction(loop::Builder& b, const Contraction& contraction, const Target& target) {
  ContractionWriter(b, contraction, target).write_all();
}

void generate_rows(loop::Builder& b, const Contraction& contraction, const RowBlock& rows,
                   const Target& target) {
  ContractionWriter(b, contraction, target).write_rows(rows);
}

}  // namespace ferrule::kernels
