#include "ops/nn/norms.h"

#include "ops/core/window.h"

namespace ferrule::ops {

Moments Standardize::moments(const Value& x) const {
  Ints axes = resolve_axes(axis, x.rank());
  Value wide = widened(require_float(x)), average = centres ? mean(wide, axes) : wide.scalar(0.0);
  Value centred = centres ? wide - average : wide;
  return {average, mean(centred * centred, axes)};
}

Value Standardize::formula(const Values& operands) const {
  Moments found = moments(operands[0]);
  Value x = widened(operands[0]);
  return cast(operands[0].dtype(), (centres ? x - found.mean : x) * found.inverse_deviation(epsilon));
}

/// Averages each channel first and each group after. The large tensor is never reshaped, so it can stay
/// channels-last.
Value GroupNorm::formula(const Values& operands) const {
  TypeContext({}).require_length(groups.size(), 1, "groups");
  Value x = widened(require_axes(require_float(operands[0]), 2));
  auto group_mean = [&](const Value& v) {
    Value by_channel = reshape(mean(v, iota(2, x.rank())), {x.dim(0), groups[0], x.dim(1) / groups[0]});
    return for_each_channel(mean(by_channel, {2}), x.dim(1), x.rank());
  };
  Value average = group_mean(x), centred = x - average;
  Moments found{average, group_mean(centred * centred)};
  return cast(operands[0].dtype(), centred * found.inverse_deviation(epsilon));
}

Value BatchNorm::formula(const Values& operands) const {
  Value x = widened(require_float(operands[0]));
  const Expr& channels = x.dim(resolve_axis(axis, x.rank()));
  auto parameter = [&](size_t i) {
    Value given = require_float(operands[i]);
    x.builder().require(
        given.rank() == 1 ? eq(given.dim(0), channels) : arith::boolean(false),
        fmt::format("operand {} must have shape [{}], not {}", i, channels, bracketed(given.shape())));
    return along_axis(reshape(cast(x.dtype(), given), {channels}), axis, x.rank());
  };
  Value scale = parameter(1) / sqrt(parameter(4) + epsilon);
  return cast(operands[0].dtype(), x * scale + (parameter(2) - parameter(3) * scale));
}

Value LocalResponseNorm::formula(const Values& operands) const {
  if (size < 1 || size > INT32_MAX) throw Error(ErrorKind::Value, "a window cannot have {} channels", size);
  // The window runs across channels, so they become the spatial axis of a pool.
  Pool window{{{1}, {1}, {(size - 1) / 2}, {size / 2}}, {size}, "add"};
  Value x = widened(require_axes(require_float(operands[0]), 1));
  Value rows = reshape(x * x, {product(sublist(x.shape(), 0, x.rank() - 1)), x.dim(-1), 1});
  Value sums = reshape(call(window, {rows}), x.shape());
  return cast(operands[0].dtype(), x * exp(log(bias + alpha * sums) * -beta));
}

Value for_each_channel(const Value& by_group, const ir::Dim& channels, int64_t rank) {
  const Expr &batch = by_group.dim(0), &groups = by_group.dim(1);
  return reshape(broadcast(by_group, {batch, groups, channels / groups}),
                 concat({batch, channels}, Exprs(rank - 2, 1)));
}

namespace {

/// The mean and the variance that `standardize` finds.
struct FindMoments {
  static constexpr const char* name = "nn.moments";
  Ints axis;
  static void fields(auto&& f) { f("axis", &FindMoments::axis); }

  Values formula(const Values& x) const {
    Moments found = Standardize{axis}.moments(x[0]);
    return {found.mean, found.variance};
  }
};
FERRULE_COMPOSITE(FindMoments, 1, 1);

}  // namespace

FERRULE_LAYER(Standardize, 1, 1, Opaque);
FERRULE_LAYER(GroupNorm, 1, 1, Opaque);
FERRULE_LAYER(BatchNorm, 5, 5, Opaque);
FERRULE_LAYER(LocalResponseNorm, 1, 1, Opaque);

}  // namespace ferrule::ops
