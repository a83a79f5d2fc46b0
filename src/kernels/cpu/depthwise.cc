#include "kernels/cpu/depthwise.h"

#include <map>

#include "ops/window.h"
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
        taps_(w_.dim(last_)->value) {}

  void write() {
    const Expr& width = shape_[last_ + 1];
    // Enough sums to cover the FMA latency, in the registers that one row of weights leaves free.
    int64_t pixels = std::clamp<int64_t>(target_.vector_registers - taps_ - 1, 6, 8);
    if (is_const(width)) pixels = ceil_div(width->value, ceil_div(width->value, pixels));
    Expr cycles = product(shape_) * (product(w_.shape()) / w_.dim(-1) + 4) / target_.lanes(w_.dtype()) / 2;
    Exprs lines = sublist(shape_, 0, last_ + 1);
    // With one spatial axis, the lines alone are too few to share out.
    bool splits_lines = last_ == 0;
    Expr tiles = ceil_div(width, pixels);
    b_.parallel(concat(lines, {splits_lines ? tiles : 1}), cycles, [&](const Index& item) {
      Index line = sublist(item, 0, last_ + 1);
      auto write_tile = [&](const Expr& tile) {
        // The last tile steps back to fit. Within a task that repeats a few stores, and across tasks it
        // could race, so there it goes pixel by pixel, as a line narrower than a tile does.
        Expr whole = splits_lines ? (tile + 1) * pixels <= width : pixels <= width;
        b_.when(
            whole,
            [&] {
              convolve(line, b_.let_index("x", min(tile * pixels, width - pixels), width - pixels + 1),
                       pixels);
            },
            [&] { b_.loop("x", tile * pixels, width, [&](const Expr& x) { convolve(line, x, 1); }); });
      };
      splits_lines ? write_tile(item.back()) : b_.loop("tile", tiles, write_tile);
    });
  }

 private:
  void convolve(const Index& line, const Expr& first, int64_t pixels) {
    te::strip_mine(
        b_, shape_.back(), target_.lanes(w_.dtype()), 1, [&](const Expr& channel, const Expr& mask) {
          Exprs sums = map(iota(0, pixels), [&](int64_t) { return b_.local("sum", zero(), channel->lanes); });
          b_.nest(sublist(w_.shape(), 0, last_), [&](const Index& tap) {
            Index corner = conv_.source(concat(line, {first, channel}), concat(tap, {0}));
            Expr inside = arith::boolean(true);
            for (int64_t axis = 1; axis <= last_; ++axis)
              inside = inside && 0 <= corner[axis] && corner[axis] < x_.dim(axis);
            b_.when(inside, [&] { add_row(sums, corner, tap); });
          });
          for (int64_t p = 0; p < pixels; ++p)
            group_.finish(b_, concat(line, {first + p, channel}), sums[p], mask);
        });
  }

  /// Adds one row of the window to each sum, loading each input pixel once.
  void add_row(const Exprs& sums, const Index& corner, const Index& tap) {
    Exprs weights = map(iota(0, taps_), [&](int64_t k) {
      return b_.let("weight", te::inline_reads(w_(concat(tap, {k, 0, corner.back()}))));
    });
    std::map<int64_t, std::vector<std::pair<Expr, Expr>>> uses;  // By offset from the corner: sum and weight.
    for (int64_t p = 0; p < std::ssize(sums); ++p) {
      for (int64_t k = 0; k < taps_; ++k)
        uses[p * conv_.strides[last_] + k * conv_.dilations[last_]].emplace_back(sums[p], weights[k]);
    }
    for (const auto& [offset, users] : uses) {
      Expr at = corner[last_ + 1] + offset;
      Expr element = te::inline_reads(x_(with_entry(corner, last_ + 1, at)));
      element = b_.let("element", if_then_else(0 <= at && at < x_.dim(-2), element, zero()));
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
  int64_t last_, taps_;
};

}  // namespace

bool is_depthwise(const ir::OpCall& call) {
  std::optional<ops::Conv> conv = ir::match<ops::Conv>(&call);
  if (!conv) return false;
  ir::TensorInfo w = info_of(call.args[1]);
  return w.dim(-2) == 1 && w.dim(-1) == conv->groups && is_true(w.dim(-3) <= most_unrolled_taps) &&
         is_const(w.dim(-3)) && !is_half(w.dtype);
}

void generate_depthwise(loop::Builder& b, const Group& group, const Target& target) {
  DepthwiseWriter(b, group, target).write();
}

}  // namespace ferrule::kernels
