// Each span of a row meets the same span of a column in a few dot products of bytes, whose exact sum is then
// scaled into an f32 total. A lone row takes its quads straight from the packed words, and so runs as fast as
// memory can bring those. Many rows share a copy of the panel in which the quads are laid out one by one.

#include "arith/rewrite.h"
#include "kernels/cpu/block_panels.h"
#include "kernels/cpu/packed_ops.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/tile.h"

namespace ferrule::kernels {
namespace {

constexpr int64_t quads_in_a_group = group_length / quad_length;

Expr in_each_byte(int64_t value) { return arith::integer(DType::I32, value * 0x01010101); }

/// How a CPU multiplies levels of some width.
struct ByteDots {
  arith::DotParts parts{DType::U8, DType::I8};
  int64_t digits = 1;              ///< With 2, a level is taken as its two halves.
  int64_t run = quads_in_a_group;  ///< How many quads a sum can take.
  int64_t bias = 0;                ///< What is taken off a level, so that it fits a signed byte.

  ByteDots(int64_t bits, const Target& target) {
    if (target.dot_left == DType::I8) {
      parts.left = DType::I8;
      bias = bits == 8 ? 128 : 0;
    } else if (target.dot_left == DType::I16) {
      parts.sum = DType::I16;
      digits = bits == 8 ? 2 : 1;
      int64_t largest_pair = 2 * ((int64_t{1} << (bits / digits)) - 1) * ByteScale::highest_level;
      run = std::min(run, static_cast<int64_t>(std::bit_floor<uint64_t>(INT16_MAX / largest_pair)));
    }
  }

  Expr digit_of(const Expr& quad, int64_t digit) const {
    if (digits > 1) return apply(arith::Op::Shr, {quad, 4 * digit}) && in_each_byte(0xF);
    return apply(arith::Op::Xor, {quad, in_each_byte(bias)});
  }

  /// Adds the sum of a run to that of its span.
  Expr carry(const Expr& sum, int64_t digit, const Expr& earlier) const {
    if (parts.sum == DType::I32) return earlier + sum;
    return dot({DType::I16, DType::I16}, sum, arith::integer(DType::I32, 0x10001 << (4 * digit)), earlier);
  }
};

class BlockMatmulWriter {
 public:
  BlockMatmulWriter(loop::Builder& b, const BlockMatmul& op, const Group& group, const Target& target)
      : b_(b),
        op_(op),
        group_(group),
        target_(target),
        x_(group.anchor_operands()),
        rounding_{op.span()},
        dots_(op.level_bits(), target),
        width_(x_[1].dim(2)->value),
        columns_(vectors_across(width_, target.lanes(DType::F32))),
        // Each result has a register for its run and one for its total.
        height_(std::clamp<int64_t>(
            (target.vector_registers - std::ssize(columns_) - 2) / (2 * std::ssize(columns_)), 2, 6)),
        rows_(product(sublist(x_[0].shape(), 0, x_[0].rank() - 1))) {}

  void write() {
    constexpr int64_t fewest_tiles = 32;
    int64_t fitting = target_.l2_bytes / 2 / (x_[0].dim(-1)->value * byte_size(DType::I32) * height_);
    Expr tiles = ceil_div(rows_, height_),
         blocks = ceil_div(tiles, std::max(fitting, target_.large(fewest_tiles)));
    Expr block_rows = b_.let_index("block_rows", ceil_div(tiles, max(blocks, 1)) * height_, rows_ + height_);
    sums_ = b_.scratch("sums", DType::F32, height_ * width_);
    if (!is_true(rows_ < height_)) {
      quads_ = b_.scratch("quads", DType::I32, op_.groups() * quads_in_a_group * dots_.digits * width_);
      lines_ = b_.scratch("lines", DType::F32, op_.groups() * spans() * line_parts() * width_);
    }

    constexpr int64_t rows_to_fetch = 3;  // Fetching a panel takes as long as multiplying so many.
    const Expr& panels = x_[1].dim(0);
    Expr cycles = (rows_ + rows_to_fetch) * panels * op_.groups() * std::ssize(columns_) * 5;
    b_.parallel(Exprs{blocks, panels}, cycles, [&](const Index& item) {
      panel_ = item[1];
      Expr first = item[0] * block_rows,
           count = is_true(rows_ < height_)
                       ? rows_
                       : b_.let_index("count", min(rows_ - first, block_rows), rows_ + 1);
      Expr tall = count / height_;
      b_.when(0 < tall, [&] { lay_out_panel(); });
      b_.loop("tile", tall + count % height_, [&](const Expr& tile) {
        Expr row = b_.let_index("row", first + tile + min(tile, tall) * (height_ - 1), rows_);
        b_.when(tile < tall, [&] { multiply(row, height_); }, [&] { multiply(row, 1); });
        finish(row, select(tile < tall, height_, 1));
      });
    });
  }

 private:
  int64_t spans() const { return group_length / op_.span(); }
  /// If so, the shift is a fixed multiple of the scale.
  bool has_fixed_zero() const { return !op_.has_zeros && !op_.has_offsets; }
  int64_t line_parts() const { return has_fixed_zero() ? 1 : 2; }
  static Expr number(double value) { return arith::real(DType::F32, value); }

  // ---- The panel ----

  Expr packed_quad(const Expr& group, int64_t quad, int64_t digit, const Expr& column) const {
    return dots_.digit_of(te::inline_reads(op_.quad(x_, {panel_, column}, group, quad)), digit);
  }
  Expr place_of_quad(const Expr& group, int64_t quad, int64_t digit, const Expr& column) const {
    return ((group * dots_.digits + digit) * quads_in_a_group + quad) * width_ + column;
  }

  /// Part 0 is the scale, and 1 the shift.
  Expr packed_line(const Expr& group, int64_t span, int64_t part, const Expr& column) const {
    auto [scale, shift] = op_.line(x_, {panel_, column}, group * group_length + span * op_.span());
    if (dots_.bias != 0) shift = fma(scale, number(static_cast<double>(dots_.bias)), shift);
    return te::inline_reads(part == 0 ? scale : shift);
  }
  Expr place_of_line(const Expr& group, int64_t span, int64_t part, const Expr& column) const {
    return ((group * spans() + span) * line_parts() + part) * width_ + column;
  }

  /// The panels follow one another, so this runs on into the next.
  void prefetch(const Expr& group) {
    stream_ahead(b_, te::inline_reads(x_[1]({panel_, group * op_.bits, 0})),
                 op_.bits * width_ * byte_size(DType::I32));
  }

  void lay_out_panel() {
    b_.loop("group", op_.groups(), [&](const Expr& group) {
      prefetch(group);
      for (const Expr& column : columns_) {
        for (int64_t n = 0; n < quads_in_a_group * dots_.digits; ++n) {
          int64_t quad = n / dots_.digits, digit = n % dots_.digits;
          b_.store(quads_, place_of_quad(group, quad, digit, column),
                   packed_quad(group, quad, digit, column));
        }
        for (int64_t n = 0; n < spans() * line_parts(); ++n) {
          int64_t span = n / line_parts(), part = n % line_parts();
          b_.store(lines_, place_of_line(group, span, part, column), packed_line(group, span, part, column));
        }
      }
    });
  }

  // ---- Tiles ----

  /// One span of a tile's rows.
  struct Step {
    Expr row;
    int64_t height;
    Expr group;
    int64_t span;
  };

  Expr record_word(const Step& step, int64_t r, int64_t word) const {
    Expr record = step.group * spans() + step.span;
    Expr first = te::inline_reads(x_[0](Index(x_[0].rank(), 0)));
    return load(first->args[0], (step.row + r) * x_[0].dim(-1) + record * rounding_.record_words() + word);
  }

  /// The vectors of one row after another.
  Exprs zeros(DType dtype, int64_t height) {
    return map(iota(0, height * std::ssize(columns_)), [&](int64_t n) {
      return b_.local("sum", arith::integer(dtype, 0), columns_[n % columns_.size()]->lanes);
    });
  }

  void multiply(const Expr& row, int64_t height) {
    Exprs totals = zeros(DType::F32, height);
    b_.loop("group", op_.groups(), [&](const Expr& group) {
      if (height == 1) prefetch(group);
      for (int64_t span = 0; span < spans(); ++span) {
        Step step{row, height, group, span};
        add_scaled(step, multiply_levels(step), totals);
      }
    });
    for (size_t n = 0; n < totals.size(); ++n)
      b_.store(sums_, static_cast<int64_t>(n / columns_.size()) * width_ + columns_[n % columns_.size()],
               totals[n]);
  }

  Exprs multiply_levels(const Step& step) {
    Exprs sums = zeros(DType::I32, step.height);
    int64_t length = std::min(dots_.run, rounding_.quads());
    for (int64_t digit = 0; digit < dots_.digits; ++digit) {
      for (int64_t first = 0; first < rounding_.quads(); first += length) {
        Exprs run = zeros(DType::I32, step.height);
        for (int64_t quad = first; quad < first + length; ++quad) multiply_quad(step, quad, digit, run);
        for (size_t n = 0; n < sums.size(); ++n) b_.assign(sums[n], dots_.carry(run[n], digit, sums[n]));
      }
    }
    return sums;
  }

  void multiply_quad(const Step& step, int64_t quad, int64_t digit, const Exprs& sums) {
    int64_t in_group = step.span * rounding_.quads() + quad;
    Exprs weights = map(columns_, [&](const Expr& column) {
      return b_.let("weights", step.height == 1
                                   ? packed_quad(step.group, in_group, digit, column)
                                   : load(quads_, place_of_quad(step.group, in_group, digit, column)));
    });
    auto sum = sums.begin();
    for (int64_t r = 0; r < step.height; ++r) {
      Expr levels = b_.let("levels", record_word(step, r, quad));
      for (const Expr& weight : weights) {
        b_.assign(*sum, dot(dots_.parts, weight, levels, *sum));
        ++sum;
      }
    }
  }

  void add_scaled(const Step& step, const Exprs& sums, const Exprs& totals) {
    auto line = [&](int64_t part, const Expr& column) {
      return step.height == 1 ? packed_line(step.group, step.span, part, column)
                              : load(lines_, place_of_line(step.group, step.span, part, column));
    };
    for (size_t n = 0; n < sums.size(); ++n) {
      auto of_row = [&](int64_t word) {
        return bitcast(DType::F32, record_word(step, static_cast<int64_t>(n / columns_.size()), word));
      };
      const Expr& column = columns_[n % columns_.size()];
      Expr sum = cast(DType::F32, sums[n]), scale = of_row(rounding_.scale_word()),
           total = of_row(rounding_.total_word()),
           centre = number(static_cast<double>(dots_.bias) - op_.zero);
      b_.assign(totals[n], has_fixed_zero()
                               ? fma(fma(sum, scale, total * centre), line(0, column), totals[n])
                               : fma(sum * scale, line(0, column), fma(total, line(1, column), totals[n])));
    }
  }

  void finish(const Expr& first, const Expr& count) {
    // One wide vector interleaves the long chains of an activation.
    int64_t lanes = group_.transposes() ? target_.lanes(DType::F32) : width_;
    auto finish_columns = [&](int64_t columns) {
      b_.loop("r", count, [&](const Expr& r) {
        Expr row = b_.let_index("row", first + r, rows_);
        for (const Expr& column : vectors_across(columns, lanes)) {
          group_.finish(b_, position_in(group_.anchor_shape(), {}, row, panel_ * width_ + column),
                        load(sums_, r * width_ + column), arith::boolean(true));
        }
      });
    };
    b_.when(
        panel_ < op_.columns / width_, [&] { finish_columns(width_); },
        [&] { finish_columns(op_.columns % width_); });
  }

  loop::Builder& b_;
  const BlockMatmul& op_;
  const Group& group_;
  const Target& target_;
  te::Tensors x_;
  RoundSpans rounding_;
  ByteDots dots_;
  int64_t width_;
  Exprs columns_;
  int64_t height_;
  Expr rows_, sums_, quads_, lines_;
  Expr panel_;  ///< Of the item being written.
};

}  // namespace

int64_t BlockMatmul::panel_width(const Target& target) {
  if (target.dot_left == DType::Unknown) return 0;
  int64_t lanes = target.lanes(DType::F32);
  // Arm has more registers than it can load in time.
  return lanes * (target.dot_left == DType::I8 ? 4 : 2);
}

void BlockMatmul::generate(loop::Builder& b, const Group& group, const Target& target) const {
  BlockMatmulWriter(b, *this, group, target).write();
}

}  // namespace ferrule::kernels
