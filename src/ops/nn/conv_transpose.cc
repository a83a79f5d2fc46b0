#include "ops/nn/conv_transpose.h"

#include <map>
#include <numeric>

namespace ferrule::ops {
namespace {

/// Consecutive phases along one axis, which have their weights at the same taps. The other taps are gaps, and
/// are left out: even a weight of zero would let a NaN through.
struct PhaseRun {
  int64_t first, count;
  Expr first_tap, taps;
  int64_t step = 1;
};

std::vector<PhaseRun> phase_runs(const Expr& window, int64_t stride, int64_t dilation) {
  std::optional<int64_t> size = as_int(window);
  if (!size) return {{0, stride, 0, ceil_div((window - 1) * dilation + 1, stride)}};
  int64_t period = stride / std::gcd(stride, dilation);
  std::map<int64_t, int64_t> first_weights;
  for (int64_t k = 0; k < std::min(*size, period); ++k) first_weights[k * dilation % stride] = k;

  std::vector<PhaseRun> runs;
  int64_t next = 0;
  auto extend = [&](int64_t count, int64_t first_tap, int64_t taps) {
    if (!runs.empty() && runs.back().first_tap == first_tap && runs.back().taps == taps) {
      runs.back().count += count;
    } else {
      runs.push_back({next, count, first_tap, taps, dilation * period / stride});
    }
    next += count;
  };
  for (const auto& [phase, k] : first_weights) {
    if (phase > next) extend(phase - next, 0, 0);
    extend(1, k * dilation / stride, ceil_div(*size - k, period));
  }
  if (next < stride) extend(stride - next, 0, 0);
  return runs;
}

/// From weights of [(tap, phase)..., group, channel, filter] to [batch, positions..., group, phases...,
/// filter].
class PhaseConvolver {
 public:
  PhaseConvolver(const Value& x, std::vector<std::vector<PhaseRun>> runs, Exprs taps)
      : x_(x), runs_(std::move(runs)), taps_(std::move(taps)), axes_(x.rank() - 2) {}

  /// The axes before `axis` have been cut down to one run each, which `dense` fits.
  Value convolve(const Value& weights, Conv dense, int64_t axis = 0) const {
    if (axis == axes_) return convolve_run(weights, dense);
    auto of_run = [&](const PhaseRun& run) {
      Expr last_tap = run.first_tap + max(run.taps - 1, 0) * run.step;
      dense.dilations[axis] = run.step;
      dense.before[axis] = last_tap;
      dense.after[axis] = taps_[axis] - 1 - run.first_tap;
      Value reversed = slice_axis(weights, 2 * axis, last_tap, run.taps, -run.step);
      return convolve(slice_axis(reversed, 2 * axis + 1, run.first, run.count), dense, axis + 1);
    };
    return concatenate(map(runs_[axis], of_run), axes_ + 2 + axis);
  }

 private:
  Value convolve_run(const Value& weights, const Conv& dense) const {
    Ints tap_axes = map(iota(0, axes_), [](int64_t axis) { return 2 * axis; }),
         phase_axes = map(tap_axes, [](int64_t axis) { return axis + 1; });
    Exprs window = permuted(weights.shape(), tap_axes),
          columns = concat(concat({dense.groups}, permuted(weights.shape(), phase_axes)), {weights.dim(-1)}),
          positions = map(iota(0, axes_), [&](int64_t axis) { return x_.dim(axis + 1) + taps_[axis] - 1; }),
          shape = concat(concat({x_.dim(0)}, positions), columns);
    if (contains(window, 0)) return broadcast(x_.scalar(0.0), shape);
    Value by_tap = transpose(
        weights, concat(concat(concat(tap_axes, {2 * axes_ + 1, 2 * axes_}), phase_axes), {2 * axes_ + 2}));
    return reshape(call(dense, {x_, reshape(by_tap, concat(window, {weights.dim(-2), product(columns)}))}),
                   shape);
  }

  const Value& x_;
  std::vector<std::vector<PhaseRun>> runs_;
  Exprs taps_;
  int64_t axes_;
};

}  // namespace

Value conv_transpose(const Conv& conv, const Value& x, Value weights) {
  int64_t axes = conv.axes();
  Expr channels = weights.dim(-2) / conv.groups, filters = weights.dim(-1);
  Exprs taps, phases = ir::to_dims(conv.strides), split, full;
  std::vector<std::vector<PhaseRun>> runs;
  for (int64_t axis = 0; axis < axes; ++axis) {
    Expr window = weights.dim(axis);
    weights = dilate(weights, axis, conv.dilations[axis]);
    full.push_back((x.dim(axis + 1) - 1) * phases[axis] + weights.dim(axis));
    taps.push_back(ceil_div(weights.dim(axis), phases[axis]));
    weights = pad_axis(weights, axis, 0, taps[axis] * phases[axis] - weights.dim(axis));
    split = concat(split, {taps[axis], phases[axis]});
    runs.push_back(phase_runs(window, conv.strides[axis], conv.dilations[axis]));
  }
  Value y = PhaseConvolver(x, std::move(runs), taps)
                .convolve(reshape(weights, concat(split, {conv.groups, channels, filters})),
                          {Sliding::dense(axes), conv.groups});

  // [batch, positions..., group, phases..., filter] becomes [batch, (position, phase)..., (group, filter)].
  Ints order = {0};
  Exprs shape = {x.dim(0)}, before = {0}, after = {0};
  for (int64_t axis = 0; axis < axes; ++axis) {
    order = concat(order, {axis + 1, axes + 2 + axis});
    shape.push_back(y.dim(axis + 1) * phases[axis]);
    before.push_back(-conv.before[axis]);
    after.push_back(full[axis] - shape.back() - conv.after[axis]);
  }
  y = reshape(transpose(y, concat(order, {axes + 1, 2 * axes + 2})), concat(shape, {filters * conv.groups}));
  return pad_with_zeros(y, concat(before, {0}), concat(after, {0}));
}

namespace {

struct ConvTranspose : Sliding {
  static constexpr const char* name = "conv_transpose";
  int64_t groups = 1;
  static void fields(auto&& f) {
    Sliding::fields(f);
    f("groups", &ConvTranspose::groups);
  }

  Value formula(const Values& x) const {
    TypeContext ctx({});
    for (size_t length : {strides.size(), dilations.size(), before.size(), after.size()})
      ctx.require_length(length, require_axes(x[0], 3).rank() - 2, "a list of strides, dilations or padding");
    if (x[1].rank() != x[0].rank())
      throw ctx.error("the weights have {} axes, but the data has {}", x[1].rank(), x[0].rank());
    Ints counts = concat(concat(strides, dilations), {groups});
    if (std::ranges::min(counts) < 1 || std::ranges::max(counts) > INT32_MAX)
      throw ctx.error("strides, dilations and groups must be positive");
    x[0].builder().require(eq(x[0].dim(-1), x[1].dim(-2)) && eq(x[0].dim(-1) % groups, 0),
                           fmt::format("the data has {} channels, but the weights are for {} in {} groups",
                                       x[0].dim(-1), x[1].dim(-2), groups));
    return conv_transpose({*this, groups}, x[0], x[1]);
  }
};
FERRULE_COMPOSITE(ConvTranspose, 2, 2);

}  // namespace
}  // namespace ferrule::ops
