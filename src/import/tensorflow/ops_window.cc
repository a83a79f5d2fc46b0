// Convolutions, pools, and the other operators that slide a window.

#include "arith/rewrite.h"
#include "import/tensorflow/blocks.h"
#include "import/tensorflow/node.h"
#include "ops/arrange.h"
#include "ops/core/layout.h"
#include "ops/nn/conv_transpose.h"

namespace ferrule::import::tensorflow {
namespace {

/// A node's attributes have an entry for every axis of its data, in the data's order.
class Placement {
 public:
  Placement(Node& n, int64_t rank)
      : n_(n), rank_(rank), padding_(n.choice("padding", {"VALID", "SAME", "EXPLICIT"})) {
    if (rank < 3) throw n.error("its data must have at least 3 axes, not {}", rank);
    std::string format =
        n.choice("data_format", {"NHWC", "NCHW", "NDHWC", "NCDHW", "CHANNELS_LAST", "CHANNELS_FIRST"});
    is_last_ = format.ends_with('C') || format == "CHANNELS_LAST";
    n.ignore({"use_cudnn_on_gpu", "explicit_paddings"});
  }

  Value from_data(const Value& x) const {
    n_.require_rank(x, rank_, rank_);
    return is_last_ ? x : channels_last(x);
  }
  Value to_data(const Value& y) const { return is_last_ ? y : channels_first(y); }
  bool is_valid() const { return padding_ == "VALID"; }

  /// Into channels-last order.
  template <class T>
  std::vector<T> reordered(std::vector<T> entries, std::string_view name) const {
    if (std::ssize(entries) != rank_)
      throw n_.error("{} has {} entries, where {} are needed", name, entries.size(), rank_);
    if (!is_last_) std::ranges::rotate(entries.begin() + 1, entries.begin() + 2, entries.end());
    return entries;
  }

  Ints positive(const Ints& entries, std::string_view name) const {
    if (std::ranges::any_of(entries, [](int64_t entry) { return entry < 1 || entry > INT32_MAX; }))
      throw n_.error("{} cannot be {}", name, bracketed(entries));
    return reordered(entries, name);
  }

  /// The entries of an attribute for the spatial axes. The others must be 1.
  Ints spatial(const char* name, bool has_default = false) const {
    Ints all = positive(n_.ints_attr(name, has_default ? std::optional(Ints(rank_, 1)) : std::nullopt), name);
    if (all.front() != 1 || all.back() != 1)
      throw n_.unsupported(fmt::format("{} along the batch or the channels", name));
    return sublist(all, 1, rank_ - 1);
  }

  /// For channels-last data of this shape.
  ops::Sliding slide(const Dims& shape, const Dims& window, Ints strides, Ints dilations) const {
    ops::Sliding sliding{std::move(strides), std::move(dilations), Dims(window.size(), 0),
                         Dims(window.size(), 0)};
    for (int64_t axis = 0; padding_ == "SAME" && axis < sliding.axes(); ++axis) {
      Dim total = sliding.same_padding(axis, shape[axis + 1], window[axis]);
      sliding.before[axis] = total / 2;
      sliding.after[axis] = total - total / 2;
    }
    if (padding_ != "EXPLICIT") return sliding;
    Ints amounts = n_.ints_attr("explicit_paddings");
    for (auto [side, parity] : {std::pair(&sliding.before, 0), std::pair(&sliding.after, 1)}) {
      Ints all = reordered(map(iota(0, std::ssize(amounts) / 2),
                               [&, parity = parity](int64_t i) { return amounts[2 * i + parity]; }),
                           "explicit_paddings");
      if (all.front() != 0 || all.back() != 0 || std::ranges::min(all) < 0)
        throw n_.error("explicit_paddings cannot be {}", bracketed(amounts));
      std::ranges::copy(sublist(all, 1, rank_ - 1), side->begin());
    }
    return sliding;
  }

  /// Calls `apply` with channels-last data and its dilations, which take in any SpaceToBatchND before the
  /// node.
  Value dilated(const Value& input, const Ints& strides, const Ints& dilations,
                const std::function<Value(const Value&, const Ints&)>& apply) const {
    return slide_through_blocks(input, [&](const Value& x, const Ints& given) {
      Ints block = reordered(given, "the input"), both = dilations;
      bool is_plain = is_valid() && strides == Ints(strides.size(), 1) && block.back() == 1;
      if (!is_plain && block != Ints(rank_, 1)) return Value();
      for (int64_t axis = 0; axis < rank_ - 2; ++axis) both[axis] *= block[axis + 1];
      return to_data(apply(from_data(x), both));
    });
  }

 private:
  Node& n_;
  int64_t rank_;
  std::string padding_;
  bool is_last_ = true;
};

// ---- Convolutions ----

Dims window_of(const Value& weights) { return sublist(weights.shape(), 0, weights.rank() - 2); }

int64_t fixed_groups(Node& n, const Dim& groups) {
  if (!is_const(groups)) throw n.unsupported("a number of channels that is not fixed");
  return groups->value;
}

Value convolve(Node& n, const Value& input, const Value& weights, std::optional<int64_t> groups) {
  Placement place(n, weights.rank());
  Ints strides = place.spatial("strides");
  return place.dilated(input, strides, place.spatial("dilations", true),
                       [&](const Value& x, const Ints& dilations) {
                         ops::Conv conv{place.slide(x.shape(), window_of(weights), strides, dilations),
                                        groups.value_or(as_int(x.dim(-1) / weights.dim(-2)).value_or(1))};
                         return call(conv, {x, weights});
                       });
}

Value plain_conv(Node& n) { return convolve(n, n.input(0), n.input(1), std::nullopt); }

/// It may have several batch axes.
Value general_conv(Node& n) {
  const Value& x = n.input(0);
  int64_t batch = resolve_axis(n.int_attr("batch_dims", 1), x.rank());
  Value y = convolve(n, merge_axes(x, 0, batch), n.input(1), n.int_attr("groups", 1));
  return reshape(y, concat(sublist(x.shape(), 0, batch), sublist(y.shape(), 1, y.rank())));
}

Value depthwise_conv(Node& n) {
  const Value& weights = n.input(1);
  n.require_rank(weights, 4, 4);
  return convolve(n, n.input(0), insert_axis(merge_axes(weights, 2, 4), 2), fixed_groups(n, weights.dim(2)));
}

/// The gradient of a convolution with respect to its input, which is how TensorFlow transposes one.
auto transposed_conv(bool is_depthwise) {
  return [is_depthwise](Node& n) {
    const Value& given = n.input(1);
    Placement place(n, given.rank());
    Value x = place.from_data(n.input(2));
    Dims shape = n.sizes(0), window = window_of(given);
    shape = shape.size() == window.size() ? concat(concat({x.dim(0)}, shape), {given.dim(-2)})
                                          : place.reordered(shape, "input_sizes");
    ops::Conv conv{
        place.slide(shape, window, place.spatial("strides"), place.spatial("dilations", true)),
        is_depthwise ? fixed_groups(n, given.dim(-2)) : as_int(shape.back() / given.dim(-2)).value_or(1)};
    for (int64_t axis = 0; axis < conv.axes(); ++axis) {
      Dim span = conv.span(axis, window[axis]),
          padded = conv.before[axis] + shape[axis + 1] + conv.after[axis];
      n.builder().require(eq((padded - span) / conv.strides[axis] + 1, x.dim(axis + 1)),
                          fmt::format("{}: a convolution of {} would not give {}", n.op_type(),
                                      bracketed(shape), bracketed(x.shape())));
      conv.after[axis] =
          (x.dim(axis + 1) - 1) * conv.strides[axis] + span - conv.before[axis] - shape[axis + 1];
    }
    int64_t last = given.rank() - 1;
    Value weights = is_depthwise ? insert_axis(merge_axes(given, last - 1, last + 1), last)
                                 : swap_axes(given, last - 1, last);
    return place.to_data(reshape(ops::conv_transpose(conv, x, weights), with_entry(shape, 0, x.dim(0))));
  };
}

// ---- Pools ----

/// Padding takes no part in an average.
Value pool_window(const Value& x, const ops::Sliding& sliding, const Ints& window, bool averages) {
  ops::Pool pool{sliding, window, averages ? "add" : "max"};
  if (!averages) return call(pool, {x});
  Value one = x.scalar(1.0);
  Value count = pool.is_padded()
                    ? call(pool, {broadcast(one, with_entry(with_entry(x.shape(), 0, 1), x.rank() - 1, 1))})
                    : one.scalar(product(ir::to_dims(window)));
  return call(pool, {x}) / count;
}

Value pool_with(Node& n, const Ints& ksize, const Ints& steps, bool averages) {
  int64_t rank = n.input(0).rank();
  Placement place(n, rank);
  Ints window = place.positive(ksize, "ksize"), strides = place.positive(steps, "strides");
  if (window[0] != 1 || strides[0] != 1) throw n.unsupported("pooling along the batch");
  // To pool across channels, they become one more spatial axis.
  bool pools_channels = window.back() != 1 || strides.back() != 1;
  window = sublist(window, 1, pools_channels ? rank : rank - 1);
  strides = sublist(strides, 1, pools_channels ? rank : rank - 1);
  auto apply = [&](const Value& x, const Ints& dilations) {
    return pool_window(x, place.slide(x.shape(), ir::to_dims(window), strides, dilations), window, averages);
  };
  Ints ones(window.size(), 1);
  if (!pools_channels) return place.dilated(n.input(0), strides, ones, apply);
  return place.to_data(drop_axes(apply(insert_axis(place.from_data(n.input(0)), rank), ones), {rank}));
}

auto pooling(bool averages) {
  return [averages](Node& n) { return pool_with(n, n.ints_attr("ksize"), n.ints_attr("strides"), averages); };
}

// ---- Operators that look at each tap ----

/// For each position in the window, in row-major order, what it reads from an image that is padded with
/// `fill`.
Values taps_of(Node& n, const Value& image, const Value& fill, const Dims& window, const char* dilations) {
  Placement place(n, 4);
  ops::Sliding sliding =
      place.slide(image.shape(), window, place.spatial("strides"), place.spatial(dilations, true));
  if (!is_true(0 < product(window) && product(window) <= 4096))
    throw n.unsupported("an empty or very large window");
  Value padded =
      call(ops::Pad{concat(concat({0}, sliding.before), {0}), concat(concat({0}, sliding.after), {0})},
           {image, fill});
  return map(iota(0, product(window)->value), [&](int64_t tap) {
    ops::Slice slice = ops::Slice::whole(padded.shape());
    for (int64_t axis : {0, 1}) {
      slice.starts[axis + 1] = unflatten(tap, window)[axis] * sliding.dilations[axis];
      slice.steps[axis + 1] = sliding.strides[axis];
      slice.sizes[axis + 1] =
          max((padded.dim(axis + 1) - sliding.span(axis, window[axis])) / sliding.strides[axis] + 1, 0);
    }
    return call(slice, {padded});
  });
}

Value lowest_like(const Value& x) { return x.scalar(identity_of(arith::Op::Max, x.dtype())); }

Value extract_patches(Node& n) {
  const Value& x = n.input(0);
  n.require_rank(x, 4, 4);
  return concatenate(taps_of(n, x, x.scalar(0.0), ir::to_dims(Placement(n, 4).spatial("ksizes")), "rates"),
                     3);
}

Value grey_dilation(Node& n) {
  const Value &x = n.input(0), &weights = n.input(1);
  n.require_rank(x, 4, 4);
  n.require_rank(weights, 3, 3);
  // The padding must stay the lowest after a weight is added, so integers go through floats.
  Value wide = is_float(x.dtype()) ? x : cast(DType::F64, x),
        rows = cast(wide.dtype(), merge_axes(weights, 0, 2)), best = lowest_like(wide);
  Values taps = taps_of(n, wide, best, sublist(weights.shape(), 0, 2), "rates");
  for (int64_t tap = 0; tap < std::ssize(taps); ++tap)
    best = maximum(best, taps[tap] + slice_axis(rows, 0, tap, 1));
  return cast(x.dtype(), best);
}

Values max_pool_with_positions(Node& n) {
  const Value& x = n.input(0);
  n.require_rank(x, 4, 4);
  Dims window = ir::to_dims(Placement(n, 4).spatial("ksize"));
  Dims counted = n.flag("include_batch_in_index") ? x.shape() : with_entry(x.shape(), 0, 1);
  Value offsets = reshape(ops::positions(n.builder(), product(counted)), counted),
        none = offsets.scalar(-1.0);
  Values taps = taps_of(n, x, lowest_like(x), window, "dilations"),
         places = taps_of(n, offsets, none, window, "dilations");
  Value best = lowest_like(x), place = none;
  for (size_t tap = 0; tap < taps.size(); ++tap) {
    place = where((best < taps[tap]) | (place < 0), places[tap], place);
    best = maximum(best, taps[tap]);
  }
  return {best, cast(n.type_attr("Targmax", DType::I64), place)};
}

}  // namespace

Converters window_converters() {
  return {
      {"AvgPool", pooling(true)},
      {"AvgPool3D", pooling(true)},
      {"Conv", general_conv},
      {"Conv2D", plain_conv},
      {"Conv2DBackpropInput", transposed_conv(false)},
      {"Conv3D", plain_conv},
      {"Conv3DBackpropInputV2", transposed_conv(false)},
      {"DepthwiseConv2dNative", depthwise_conv},
      {"DepthwiseConv2dNativeBackpropInput", transposed_conv(true)},
      {"Dilation2D", grey_dilation},
      {"ExtractImagePatches", extract_patches},
      {"MaxPool", pooling(false)},
      {"MaxPool3D", pooling(false)},
      {"MaxPoolV2",
       [](Node& n) { return pool_with(n, n.integers(1, "ksize"), n.integers(2, "strides"), false); }},
      {"MaxPoolWithArgmax", max_pool_with_positions, {"output", "argmax"}},
  };
}

}  // namespace ferrule::import::tensorflow
