#include "ops/conv_transpose.h"

namespace ferrule::ops {

Value conv_transpose(const Conv& conv, const Value& x, Value weights) {
  int64_t axes = conv.axes();
  Expr channels = weights.dim(-2) / conv.groups, filters = weights.dim(-1);
  Conv dense{Sliding::dense(axes), conv.groups};
  Exprs taps, phases = ir::to_dims(conv.strides), split, full;
  for (int64_t axis = 0; axis < axes; ++axis) {
    weights = dilate(weights, axis, conv.dilations[axis]);
    full.push_back((x.dim(axis + 1) - 1) * phases[axis] + weights.dim(axis));
    taps.push_back(ceil_div(weights.dim(axis), phases[axis]));
    weights = pad_axis(weights, axis, 0, taps[axis] * phases[axis] - weights.dim(axis));
    split = concat(split, {taps[axis], phases[axis]});
    dense.before[axis] = dense.after[axis] = taps[axis] - 1;
  }

  // [tap, phase, ..., group, channel, filter] becomes [reversed taps..., channel, (group, phases...,
  // filter)].
  weights = reshape(weights, concat(split, {conv.groups, channels, filters}));
  for (int64_t axis = 0; axis < axes; ++axis)
    weights = slice_axis(weights, 2 * axis, taps[axis] - 1, taps[axis], -1);
  Ints tap_axes = map(iota(0, axes), [](int64_t axis) { return 2 * axis; }),
       phase_axes = map(tap_axes, [](int64_t axis) { return axis + 1; });
  weights = transpose(weights,
                      concat(concat(concat(tap_axes, {2 * axes + 1, 2 * axes}), phase_axes), {2 * axes + 2}));
  Value y =
      call(dense, {x, reshape(weights, concat(taps, {channels, product(phases) * filters * conv.groups}))});

  // [batch, positions..., group, phases..., filter] becomes [batch, (position, phase)..., (group, filter)].
  Ints order = {0};
  Exprs shape = {x.dim(0)}, before = {0}, after = {0};
  for (int64_t axis = 0; axis < axes; ++axis) {
    order = concat(order, {axis + 1, axes + 2 + axis});
    shape.push_back(y.dim(axis + 1) * phases[axis]);
    before.push_back(-conv.before[axis]);
    after.push_back(full[axis] - shape.back() - conv.after[axis]);
  }
  y = reshape(y, concat(concat(concat(sublist(y.shape(), 0, axes + 1), {conv.groups}), phases), {filters}));
  y = reshape(transpose(y, concat(order, {axes + 1, 2 * axes + 2})), concat(shape, {filters * conv.groups}));
  return pad_with_zeros(y, concat(before, {0}), concat(after, {0}));
}

}  // namespace ferrule::ops
