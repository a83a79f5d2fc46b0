#include "kernels/cpu/depthwise.h"

#include <bit>
#include <map>

#include "arith/rewrite.h"
#include "kernels/cpu/packed_ops.h"
#include "te/lower.h"

namespace ferrule::kernels {
namespace {

/// Taps along the last spatial axis are unrolled.
constexpr int64_t most_unrolled_taps = 64;

class DepthwiseWriter {
 public:
  DepthwiseWriter(loop::Builder& b, const Group& group, const Target& target)
      : b_(b),
        group_(group),
        target_(target),
        conv_(ir::decode_attrs<ops::Conv>(group.anchor()->attrs)),
        x_(group.anchor_operands()[0]),
        w_(group.anchor_operands()[1]),
        shape_(group.anchor_shape()),
        last_(conv_.axes() - 1),
        taps_(w_.dim(last_)->value),
        // Enough sums to cover the FMA latency, in the registers that one row of weights leaves free.
        pixels_(std::clamp<int64_t>(target.vector_registers - taps_ - 1, 6, taps_ > 3 ? 12 : 8)),
        channels_(shape_.back()) {
    if (std::optional<int64_t> known = as_int(width())) pixels_ = ceil_div(*known, ceil_div(*known, pixels_));
  }

  void write() {
    Exprs lines = sublist(shape_, 0, last_ + 1);
    // With one spatial axis, the lines alone are too few to share out.
    bool splits_lines = last_ == 0;
    b_.parallel(concat(lines, {splits_lines ? tiles() : 1}), cycles(), [&](const Index& item) {
      Index line = sublist(item, 0, last_ + 1);
      splits_lines ? convolve_tile(line, item.back(), (item.back() + 1) * pixels_ <= width())
                   : convolve_line(line);
    });
  }

  void write_with_matmul(const ir::Binding& binding) {
    const auto& call = binding.value.get<ir::OpCall>();
    Contraction matmul =
        ir::decode_attrs<PackedMatmul>(call.attrs).contraction(group_.operands_of(call), x_.shape());
    Group::Follower pixel = group_.follower(binding, group_.anchor()->args[0]);
    int64_t panel_width = matmul.panel_width(), all = x_.dim(3)->value, panels = ceil_div(all, panel_width);
    // Each thread keeps to its own band of lines. But neighbouring bands both compute the lines that they
    // share, so a low image is divided by its panels as far as they go.
    constexpr int64_t lines_for_each_shared = 6;
    Expr threads = ceil_div(b_.cpu_threads(), max(shape_[0], 1));
    Expr tall_bands = x_.dim(1) / std::max<int64_t>(lines_for_each_shared * shared_lines(), 1);
    Expr bands = max(min(max(min(threads, tall_bands), ceil_div(threads, panels)), shape_[1]), 1);
    EvenSplit lines_of_band(b_, shape_[1], bands);
    Expr work = cycles() + product(x_.shape()) * matmul.depth[0] / target_.lanes(x_.dtype());
    b_.parallel({shape_[0], bands, panels}, work, [&](const Index& item) {
      Band band{item[0], b_.let_index("begin", lines_of_band.start(item[1]), shape_[1] + 1),
                b_.let_index("end", lines_of_band.start(item[1] + 1), shape_[1] + 1), item[2]};
      b_.when(
          band.panel < all / panel_width, [&] { convolve_band(band, panel_width, matmul, pixel); },
          [&] {
            if (all % panel_width > 0) convolve_band(band, all % panel_width, matmul, pixel);
          });
    });
  }

 private:
  /// Consecutive lines of the result.
  struct Band {
    Expr image, begin, end, panel;
  };

  const Expr& width() const { return shape_[last_ + 1]; }
  int64_t window_lines() const { return (w_.dim(0)->value - 1) * conv_.dilations[0] + 1; }
  int64_t shared_lines() const { return std::max<int64_t>(window_lines() - conv_.strides[0], 0); }
  Expr tiles() const { return ceil_div(width(), pixels_); }
  Expr cycles() const {
    return product(shape_) * (product(w_.shape()) / w_.dim(-1) + 4) / target_.lanes(w_.dtype()) / 2;
  }

  /// The lines under the window lie in a ring. Each step adds those that come into it.
  void convolve_band(const Band& band, int64_t channels, const Contraction& whole,
                     const Group::Follower& pixel) {
    Exprs image = x_.shape();
    auto slots = static_cast<int64_t>(std::bit_ceil<uint64_t>(window_lines()));
    Expr ring = b_.scratch("ring", x_.dtype(), slots * image[2] * channels);
    channels_ = channels;
    first_channel_ = band.panel * whole.panel_width();
    auto place = [&](const Index& i) {
      return (i[1] % slots * image[2] + i[2]) * channels + i[3] - first_channel_;
    };
    x_ = te::compute(image, [&](const Index& i) { return load(ring, place(i)); });

    Contraction matmul = whole;
    matmul.rows = image[2];
    matmul.columns = channels;
    matmul.panels = te::compute(with_entry(whole.panels.shape(), 0, 1),
                                [&](const Index& i) { return whole.panels(with_entry(i, 0, band.panel)); });
    b_.loop("y", band.begin, band.end, [&](const Expr& y) {
      Expr top = y * conv_.strides[0] - conv_.before[0];
      Expr fresh = max(top + select(eq(y, band.begin), 0, shared_lines()), 0);
      b_.loop("line", fresh, min(top + window_lines(), image[1]), [&](const Expr& line) {
        matmul.left = [&](const Index&, const Expr& x, const Index& k) {
          return whole.left({}, (band.image * image[1] + line) * image[2] + x, k);
        };
        matmul.finish = [&](const Index&, const Expr& x, const Expr& column, const Expr& sums,
                            const Expr& mask) {
          Index at = {band.image, line, x, first_channel_ + column};
          b_.store(ring, place(at), pixel(at, sums), mask);
        };
        generate_rows(b_, matmul, {{}, 0, image[2], image[2]}, target_);
      });
      convolve_line({band.image, y});
    });
  }

  void convolve_line(const Index& line) {
    b_.loop("tile", tiles(), [&](const Expr& tile) { convolve_tile(line, tile, pixels_ <= width()); });
  }

  /// The last tile steps back to fit. Within a task that repeats a few stores, and across tasks it could
  /// race, so there it is not `whole`. It then goes pixel by pixel, as a line narrower than a tile does.
  void convolve_tile(const Index& line, const Expr& tile, const Expr& whole) {
    Expr last = width() - pixels_;
    b_.when(
        whole, [&] { convolve(line, b_.let_index("x", min(tile * pixels_, last), last + 1), pixels_); },
        [&] { b_.loop("x", tile * pixels_, width(), [&](const Expr& x) { convolve(line, x, 1); }); });
  }

  void convolve(const Index& line, const Expr& first, int64_t pixels) {
    te::strip_mine(b_, channels_, target_.lanes(w_.dtype()), 1, [&](const Expr& offset, const Expr& mask) {
      Expr channel = first_channel_ + offset;
      Exprs sums = map(iota(0, pixels), [&](int64_t) { return b_.local("sum", zero(), channel->lanes); });
      Expr first_of_group = channel / (w_.dim(-1) / conv_.groups) * w_.dim(-2);
      b_.nest(sublist(w_.shape(), 0, last_), [&](const Index& tap) {
        Index corner = conv_.source(concat(line, {first, channel}), concat(tap, {0}));
        Expr inside = arith::boolean(true);
        for (int64_t axis = 1; axis <= last_; ++axis)
          inside = inside && 0 <= corner[axis] && corner[axis] < x_.dim(axis);
        b_.when(inside, [&] {
          b_.loop("member", w_.dim(-2), [&](const Expr& member) {
            Exprs weights = map(iota(0, taps_), [&](int64_t k) {
              return b_.let("weight", te::inline_reads(w_(concat(tap, {k, member, channel}))));
            });
            add_row(sums, with_entry(corner, last_ + 2, first_of_group + member), weights);
          });
        });
      });
      for (int64_t p = 0; p < pixels; ++p)
        group_.finish(b_, concat(line, {first + p, channel}), sums[p], mask);
    });
  }

  /// Adds one row of the window to each sum, loading each input pixel once.
  void add_row(const Exprs& sums, const Index& corner, const Exprs& weights) {
    std::map<int64_t, std::vector<std::pair<Expr, Expr>>> uses;  // By offset from the corner: sum and weight.
    for (int64_t p = 0; p < std::ssize(sums); ++p) {
      for (int64_t k = 0; k < taps_; ++k)
        uses[p * conv_.strides[last_] + k * conv_.dilations[last_]].emplace_back(sums[p], weights[k]);
    }
    for (const auto& [offset, users] : uses) {
      Expr at = corner[last_ + 1] + offset;
      Expr element = te::inline_reads(x_(with_entry(corner, last_ + 1, at)));
      // Only the tile's last few can lie in the padding after the line.
      Expr is_early = offset + conv_.after[last_] <= uses.rbegin()->first;
      element = b_.let("element", if_then_else(0 <= at && (is_early || at < x_.dim(-2)), element, zero()));
      for (const auto& [sum, weight] : users) b_.assign(sum, fma(element, weight, sum));
    }
  }

  Expr zero() const { return arith::integer(w_.dtype(), 0); }

  loop::Builder& b_;
  const Group& group_;
  const Target& target_;
  ops::Conv conv_;
  te::Tensor x_, w_;
  Exprs shape_;
  int64_t last_, taps_, pixels_;
  Expr channels_, first_channel_ = 0;  ///< Of the item being written.
};

}  // namespace

bool is_depthwise(const ir::OpCall& call, const Target& target) {
  std::optional<ops::Conv> conv = ir::match<ops::Conv>(&call);
  if (!conv) return false;
  ir::TensorInfo w = info_of(call.args[1]);
  int64_t channels = as_int(w.dim(-2)).value_or(0), filters = as_int(w.dim(-1)).value_or(0) / conv->groups,
          lanes = target.lanes(w.dtype);
  bool share_a_vector = conv->groups > 1 && 0 < filters && filters < lanes && lanes % filters == 0 &&
                        channels > 0 && channels <= 2 * filters;
  return (share_a_vector || (channels == 1 && filters == 1)) && is_const(w.dim(-3)) &&
         is_true(w.dim(-3) <= most_unrolled_taps) && !is_half(w.dtype);
}

void generate_depthwise(loop::Builder& b, const Group& group, const Target& target) {
  DepthwiseWriter writer(b, group, target);
  group.leading().empty() ? writer.write() : writer.write_with_matmul(*group.leading()[0]);
}

Chain find_separable_chain(const Link& first, const FollowChain& follow, const Target& target) {
  if (!ir::match<PackedMatmul>(first.call) || first.operand(1).rank() != 3) return {};
  std::vector<Link> links = follow(first, [&](const Link& link, bool /*is_only_way*/) {
    return link.call->op->fusion == ir::Fusion::Elementwise && link.result.shape == first.result.shape;
  });
  if (links.empty() || !is_depthwise(*links.back().call, target)) return {};

  constexpr int64_t shortest_line = 8;
  ir::TensorInfo x = links.back().operand(0);
  if (x.rank() != 4 || !is_const(x.dim(3)) || x.dim(3) != links.back().result.dim(3) ||
      !is_const(links.back().operand(1).dim(0)))
    return {};
  int64_t elements = as_int(x.dim(0)).value_or(1) * estimate(x.dim(1) * x.dim(2) * x.dim(3));
  bool pays = estimate(x.dim(2)) >= shortest_line && elements * byte_size(x.dtype) > target.l2_bytes / 4;
  return pays ? Chain{links, /*rereads_operand=*/true} : Chain();
}

}  // namespace ferrule::kernels
