// ONNX puts channels first and Ferrule's operators put them last, so each converter transposes on the way
// in and out. `sink_transposes` then cancels the pairs.

#include <ranges>

#include "arith/rewrite.h"
#include "import/gather.h"
#include "import/onnx/converters.h"
#include "import/onnx/sampling.h"
#include "ops/formulas.h"
#include "ops/nn/conv_transpose.h"
#include "ops/nn/norms.h"
#include "ops/nn/pooling.h"

namespace ferrule::import::onnx {
namespace {

Value channels_last_input(Node& n) {
  n.require_rank(n.input(0), 3);
  return channels_last(n.input(0));
}

Ints per_axis(Node& n, const char* name, int64_t count, std::optional<int64_t> absent, int64_t least) {
  Ints values = n.ints_attr(name, absent ? std::optional(Ints(count, *absent)) : std::nullopt);
  if (std::ssize(values) != count)
    throw n.error("{} has {} entries, where {} are needed", name, values.size(), count);
  if (std::ranges::any_of(values, [&](int64_t value) { return value < least || value > INT32_MAX; }))
    throw n.error("{} cannot be {}", name, bracketed(values));
  return values;
}

/// The attributes as given, and what `auto_pad` asks for instead of `pads`.
struct Placement : ops::Sliding {
  std::string auto_pad;

  Placement(Node& n, int64_t axes)
      : auto_pad(n.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"})) {
    strides = per_axis(n, "strides", axes, 1, 1);
    dilations = per_axis(n, "dilations", axes, 1, 1);
    Dims pads = ir::to_dims(per_axis(n, "pads", 2 * axes, 0, 0));
    // As in ONNX Runtime, a pool's `auto_pad` overrides its pads, and a convolution may not have both.
    if (auto_pad != "NOTSET" && pads != Dims(2 * axes, 0) && n.op_type().ends_with("Conv"))
      throw n.error("pads cannot be given beside auto_pad {}", auto_pad);
    if (auto_pad != "NOTSET") pads.assign(2 * axes, 0);
    before = sublist(pads, 0, axes);
    after = sublist(pads, axes, 2 * axes);
  }

  bool is_same() const { return auto_pad.starts_with("SAME"); }

  void share_padding(int64_t axis, const Dim& total) {
    before[axis] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    after[axis] = total - before[axis];
  }
};

Placement place_window(Node& n, const Value& x, const Dims& window) {
  Placement place(n, std::ssize(window));
  for (int64_t axis = 0; place.is_same() && axis < place.axes(); ++axis)
    place.share_padding(axis, place.same_padding(axis, x.dim(axis + 1), window[axis]));
  return place;
}

/// The window of a convolution's weights, which `kernel_shape` may repeat.
Dims weights_window(Node& n) {
  Value w = n.input(1);
  n.require_rank(w, n.input(0).rank(), n.input(0).rank());
  Dims window = sublist(w.shape(), 2, w.rank());
  if (n.has_attr("kernel_shape") && ir::to_dims(n.ints_attr("kernel_shape")) != window &&
      ir::to_ints(window)) {
    throw n.error("kernel_shape is {}, but the weights have shape {}", bracketed(n.ints_attr("kernel_shape")),
                  bracketed(w.shape()));
  }
  return window;
}

Value finish_conv(Node& n, const Value& y) {
  return channels_first(n.has_input(2) ? y + reshape(n.input(2), {y.dim(-1)}) : y);
}

Value conv(Node& n) {
  Value x = channels_last_input(n);
  ops::Conv op{place_window(n, x, weights_window(n)), n.int_attr("group", 1)};
  return finish_conv(n, call(op, {x, transpose(n.input(1), concat(iota(2, x.rank()), {1, 0}))}));
}

Value transposed_conv(Node& n) {
  Value x = channels_last_input(n);
  Dims window = weights_window(n);
  int64_t axes = std::ssize(window), groups = n.int_attr("group", 1);
  if (groups < 1) throw n.error("group must be at least 1");
  Placement place(n, axes);
  Ints extra = per_axis(n, "output_padding", axes, 0, 0), wanted = n.ints_attr("output_shape", Ints());
  if (!wanted.empty() && std::ssize(wanted) != axes && std::ssize(wanted) != axes + 2)
    throw n.error("output_shape has {} entries", wanted.size());
  for (int64_t axis = 0; axis < axes; ++axis) {
    Dim full = (x.dim(axis + 1) - 1) * place.strides[axis] + place.span(axis, window[axis]) + extra[axis];
    if (!wanted.empty()) {
      Dim excess = full - wanted[wanted.size() - axes + axis];
      place.share_padding(axis, max(excess, 0));
      place.after[axis] = place.after[axis] + min(excess, 0);
    } else if (place.is_same()) {
      place.share_padding(axis, max(full - x.dim(axis + 1) * place.strides[axis], 0));
    }
    place.after[axis] = place.after[axis] - extra[axis];
  }
  return finish_conv(
      n, ops::conv_transpose({place, groups}, x, transpose(n.input(1), concat(iota(2, x.rank()), {0, 1}))));
}

/// A pool as the node describes it.
struct Pooling {
  ops::Pool declared;
  bool rounds_up;

  Pooling(Node& n, const Value& x, const char* combine) {
    Ints window = per_axis(n, "kernel_shape", x.rank() - 2, std::nullopt, 1);
    Placement place = place_window(n, x, ir::to_dims(window));
    declared = {place, window, combine};
    rounds_up = n.flag("ceil_mode") && !place.is_same();
  }

  Value apply(const Value& x) const { return call(rounds_up ? rounded_up(declared, x) : declared, {x}); }
};

Value average_pool(Node& n) {
  Value x = channels_last_input(n);
  auto [pool, rounds_up] = Pooling(n, x, "add");
  return channels_first(ops::average_pool(pool, x, rounds_up, n.flag("count_include_pad")));
}

/// Where in the flat input each maximum first lies in its window. Both are channels-first.
Value maximum_places(Node& n, const ops::Pool& pool, const Value& maxima) {
  Value x = n.input(0), windows = x;
  int64_t rank = 2 + 2 * pool.axes();  // Each spatial axis becomes one of windows and one of taps.
  Value place = n.scalar(0), is_inside = n.scalar(arith::boolean(true));
  Dims spread = sublist(x.shape(), 0, 2), image = sublist(x.shape(), 2, x.rank());
  Ints taps;
  for (int64_t i = 0; i < pool.axes(); ++i) {
    int64_t axis = 2 + 2 * i;
    Value at = ops::positions(n.builder(), maxima.dim(2 + i), axis, rank) * n.scalar(pool.strides[i]) +
               ops::positions(n.builder(), pool.window[i], axis + 1, rank) * n.scalar(pool.dilations[i]) -
               n.scalar(pool.before[i]);
    windows =
        gather(windows, reshape(clamped_indices(at, image[i]), {maxima.dim(2 + i), pool.window[i]}), axis);
    is_inside = is_inside & (0 <= at) & (at < n.scalar(image[i]));
    place = place * n.scalar(image[i]) + at;
    spread = concat(std::move(spread), {maxima.dim(2 + i), 1});
    taps.push_back(axis + 1);
  }
  Value is_maximum = is_inside & (equal(windows, reshape(maxima, spread)) | is_nan(windows));
  place = drop_axes(reduce("min", where(is_maximum, place, n.scalar(product(image))), taps), taps);
  if (n.flag("storage_order")) {
    Value rest = std::exchange(place, n.scalar(0));
    for (const Dim& size : std::views::reverse(image)) {
      place = place * n.scalar(size) + floor_mod(rest, n.scalar(size));
      rest = call("floordiv", {rest, n.scalar(size)});
    }
  }
  Value planes = reshape(ops::positions(n.builder(), x.dim(0) * x.dim(1)),
                         concat(sublist(x.shape(), 0, 2), Dims(pool.axes(), 1)));
  return planes * n.scalar(product(image)) + place;
}

Items max_pool(Node& n) {
  n.ignore("storage_order");  // It concerns only the indices.
  Value x = channels_last_input(n);
  Pooling pooling(n, x, "max");
  Value maxima = channels_first(pooling.apply(x));
  return {maxima, n.wants_output(1) ? maximum_places(n, pooling.declared, maxima) : Item()};
}

Value max_unpool(Node& n) {
  Value x = n.input(0);
  n.require_rank(x, 3);
  Placement place(n, x.rank() - 2);
  Ints window = per_axis(n, "kernel_shape", place.axes(), std::nullopt, 1);
  Dims shape = sublist(x.shape(), 0, 2);
  for (int64_t i = 0; i < place.axes(); ++i)
    shape.push_back((x.dim(2 + i) - 1) * place.strides[i] + window[i] - place.before[i] - place.after[i]);
  if (n.has_input(2)) shape = n.sizes(2, "output_shape");
  return reshape(scatter_rows("", broadcast(x.scalar(0.0), {product(shape)}), n.input(1), x), shape);
}

/// A depthwise convolution over time, which keeps the end of its input for the next call.
Items causal_conv(Node& n) {
  Value x = n.input(0), weights = n.input(1);
  n.require_rank(x, 3, 3);
  n.require_rank(weights, 3, 3);
  ops::Conv op{{{1}, {n.count_attr("dilation", 1)}, {0}, {0}}, n.settle(x.dim(1), "number of channels")};
  Dim history = op.span(0, weights.dim(2)) - 1;
  Value all = n.has_input(3) ? concatenate({reshape(n.input(3), with_entry(x.shape(), 2, history)), x}, 2)
                             : pad_axis(x, 2, history, 0);
  Value y = x.dim(2) == 0 ? x : finish_conv(n, call(op, {channels_last(all), transpose(weights, {2, 1, 0})}));
  if (n.choice("activation", {"none", "silu", "swish"}) != "none") y = y * sigmoid(y);
  return {y, slice_axis(all, 2, x.dim(2), history)};
}

/// Samples what each tap reads, and multiplies that by the weights.
Value deformable_conv(Node& n) {
  Value x = channels_last_input(n), weights = n.input(1), offsets = n.input(2);
  Dims window = weights_window(n);
  n.require_rank(offsets, x.rank(), x.rank());
  Placement place(n, std::ssize(window));
  Dim batch = x.dim(0), taps = product(window), groups = n.count_attr("group", 1),
      sets = n.count_attr("offset_group", 1);
  Dims image = sublist(offsets.shape(), 2, x.rank());
  offsets = reshape(offsets, {batch * sets, taps, place.axes(), product(image)});
  auto along = [&](const Dims& sizes, int64_t i, int64_t axis) {
    return along_axis(
        reshape(broadcast(ops::positions(n.builder(), sizes[i], i, place.axes()), sizes), {product(sizes)}),
        axis, 3);
  };
  Values places = map(iota(0, place.axes()), [&](int64_t i) {
    Value at = along(image, i, 2) * n.scalar(place.strides[i]) +
               along(window, i, 1) * n.scalar(place.dilations[i]) - n.scalar(place.before[i]);
    return cast(offsets.dtype(), at) + drop_axes(slice_axis(offsets, 2, i, 1), {2});
  });
  Value images = channels_last(
      reshape(n.input(0), concat({batch * sets, x.dim(-1) / sets}, sublist(x.shape(), 1, x.rank() - 1))));
  Value samples =
      fold("add", weighted_corners(images, ops::positions(n.builder(), batch * sets, 0, 3), places));
  if (n.has_input(4)) samples = samples * reshape(n.input(4), with_entry(samples.shape(), 3, 1));
  Dim depth = x.dim(-1) / groups * taps;
  Value y = call("matmul", {reshape(weights, {groups, weights.dim(0) / groups, depth}),
                            reshape(channels_first(samples), {batch, groups, depth, product(image)})});
  y = reshape(y, concat({batch, weights.dim(0)}, image));
  return n.has_input(3) ? y + along_axis(n.input(3), 1, y.rank()) : y;
}

/// The p-norm, with `sum` adding up the powers.
template <class Sum>
Value p_norm(Node& n, const Value& x, Sum sum) {
  double p = n.opset() < 2 ? n.float_attr("p", 2) : static_cast<double>(n.int_attr("p", 2));
  return call("pow", {sum(call("pow", {abs(x), x.scalar(p)})), x.scalar(1 / p)});
}

Value lp_pool(Node& n) {
  Value x = channels_last_input(n);
  return channels_first(
      p_norm(n, x, [&](const Value& powers) { return Pooling(n, x, "add").apply(powers); }));
}

/// Adds each tap's plane of values, spread out by the stride, at that tap's place in the image.
Value columns_to_image(Node& n) {
  Value x = n.input(0);
  n.require_rank(x, 3, 3);
  Dims image = n.sizes(1, "image_shape"), window = ir::to_dims(n.integers(2, "block_shape")), blocks;
  if (image.size() != window.size()) throw n.error("image_shape and block_shape differ in length");
  if (!is_true(0 < product(window) && product(window) <= 4096))
    throw n.unsupported("an empty or very large block");
  Placement place(n, std::ssize(image));
  for (int64_t axis = 0; axis < place.axes(); ++axis) {
    blocks.push_back((place.before[axis] + image[axis] + place.after[axis] - place.span(axis, window[axis])) /
                         place.strides[axis] +
                     1);
  }
  Dims planes = {x.dim(0), x.dim(1) / product(window)};
  x = reshape(x, concat(concat(planes, {product(window)}), blocks));
  Value sum;
  for (int64_t tap = 0; tap < product(window)->value; ++tap) {
    Value plane = drop_axes(slice_axis(x, 2, tap, 1), {2});
    for (int64_t axis = 0; axis < place.axes(); ++axis) {
      plane = dilate(plane, axis + 2, place.strides[axis]);
      Dim start = unflatten(tap, window)[axis] * place.dilations[axis] - place.before[axis];
      plane = pad_axis(plane, axis + 2, start, image[axis] - start - plane.dim(axis + 2));
    }
    sum = sum ? sum + plane : plane;
  }
  return sum;
}

Ints spatial_axes(Node& n) { return iota(2, n.input(0).rank()); }

Value lrn(Node& n) {
  int64_t size = n.int_attr("size");
  ops::LocalResponseNorm norm{size, n.float_attr("bias", 1),
                              n.float_attr("alpha", 1e-4) / static_cast<double>(size),
                              n.float_attr("beta", 0.75)};
  return channels_first(call(norm, {channels_last_input(n)}));
}

}  // namespace

Converters window_converters() {
  return {
      {"AveragePool", 7, average_pool},
      {"CausalConvWithState", 27, causal_conv},
      {"Col2Im", 18, columns_to_image},
      {"Conv", 1, conv},
      {"ConvTranspose", 1, transposed_conv},
      {"DeformConv", 19, deformable_conv},
      {"GlobalAveragePool", 1, [](Node& n) { return mean(n.input(0), spatial_axes(n)); }},
      {"GlobalLpPool", 2,
       [](Node& n) {
         return p_norm(n, n.input(0), [&](const Value& x) { return reduce("add", x, spatial_axes(n)); });
       }},
      {"GlobalMaxPool", 1, [](Node& n) { return reduce("max", n.input(0), spatial_axes(n)); }},
      {"LRN", 1, lrn},
      {"LpPool", 2, lp_pool},
      {"MaxPool", 1, max_pool},
      {"MaxUnpool", 9, max_unpool},
  };
}

}  // namespace ferrule::import::onnx
