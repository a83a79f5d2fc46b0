#include "import/onnx/converters.h"
#include "ops/core/layout.h"

namespace ferrule::import::onnx {
namespace {

Item constant(Node& n) {
  if (n.has_attr("value_int")) return n.scalar(n.int_attr("value_int"));
  if (n.has_attr("value_float")) return n.scalar(arith::real(DType::F32, n.float_attr("value_float")));
  if (n.has_attr("value_string")) return n.word_attr("value_string");
  if (n.has_attr("value_ints")) return n.vector(n.ints_attr("value_ints"));
  if (n.has_attr("value_floats")) return n.vector(DType::F32, n.floats_attr("value_floats"));
  if (n.has_attr("value_strings")) return n.words_attr("value_strings");
  if (!n.has_attr("value")) n.require_all_read();
  return n.tensor_attr("value");
}

Value shape_of(Node& n) {
  Value x = stored(n.item(0));
  auto bound = [&](const char* name, int64_t absent) {
    int64_t at = n.int_attr(name, absent);
    return std::clamp<int64_t>(at < 0 ? at + x.rank() : at, 0, x.rank());
  };
  int64_t start = bound("start", 0), end = std::max(bound("end", x.rank()), start);
  return n.values(DType::I64, {end - start}, sublist(x.shape(), start, end));
}

/// Reshape's second input. Where it depends on data, what a 0 or a -1 stands for is worked out at run time.
Dims new_shape(Node& n) {
  Value x = n.input(0), given = require_integer(n.input(1));
  int64_t rank = n.settle(given.count(), "rank");
  given = cast(DType::I64, reshape(given, {rank}));
  Dims shape = known_elements(given).value_or(Dims(1));
  if (std::ranges::all_of(shape, &Dim::defined)) return shape;
  if (!n.flag("allowzero"))
    given = where(equal(given, 0), pad_axis(ops::shape_of(x), 0, 0, rank - x.rank()), given);
  Value rest = maximum(abs(reduce("mul", given, {0})), 1);
  Dims read = read_integers(where(equal(given, -1), call("floordiv", {n.scalar(x.count()), rest}), given),
                            Sign::NonNegative);
  return map(iota(0, rank), [&](int64_t axis) { return shape[axis].defined() ? shape[axis] : read[axis]; });
}

Value reshape_to(Node& n) {
  Value x = n.input(0);
  Dims shape = new_shape(n);
  if (!n.flag("allowzero")) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] != 0) continue;
      if (axis >= x.rank())
        throw n.error("entry {} of the shape is 0, which copies an axis, but the input has only {}", axis,
                      x.rank());
      shape[axis] = x.dim(axis);
    }
  }
  return reshape(x, ops::complete_shape(shape, x.count()));
}

Value flatten(Node& n) {
  Value x = n.input(0);
  int64_t axis = n.int_attr("axis", 1);
  if (axis != x.rank()) axis = resolve_axis(axis, x.rank());
  return reshape(x, {product(sublist(x.shape(), 0, axis)), product(sublist(x.shape(), axis, x.rank()))});
}

Value unsqueeze(Node& n) {
  Value x = n.input(0);
  std::optional<Ints> given = n.attr_or_input("axes", 1);
  if (!given) throw n.error("its axes are missing");
  Ints axes = resolve_axes(*given, x.rank() + std::ssize(*given));
  std::ranges::sort(axes);
  Dims shape = x.shape();
  for (int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Value squeeze_axes(Node& n) {
  Value x = n.input(0);
  if (std::optional<Ints> axes = n.attr_or_input("axes", 1)) return squeeze(x, axes);
  Ints ones;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    std::optional<int64_t> is_one = n.try_settle(eq(x.dim(axis), 1), "result's rank");
    if (!is_one) return squeeze(x, std::nullopt);
    if (*is_one != 0) ones.push_back(axis);
  }
  return squeeze(x, ones);
}

Value transpose_axes(Node& n) {
  Ints backwards = iota(0, n.input(0).rank());
  std::ranges::reverse(backwards);
  return transpose(n.input(0), n.ints_attr("perm", backwards));
}

Value pad(Node& n) {
  Value x = n.input(0), fill = x.scalar(n.float_attr("value", 0));
  if (n.has_input(2) && n.input(2).count() != 0) fill = reshape(n.input(2), {});
  Dims amounts = n.opset() < 11 ? ir::to_dims(n.ints_attr(n.opset() < 2 ? "paddings" : "pads"))
                                : n.sizes(1, "pads", Sign::Any);
  Ints axes = n.has_input(3) ? resolve_axes(n.integers(3, "axes"), x.rank()) : iota(0, x.rank());
  if (amounts.size() != 2 * axes.size())
    throw n.error("{} pads were given for {} axes", amounts.size(), axes.size());
  ops::Pad op{Dims(x.rank(), 0), Dims(x.rank(), 0),
              n.choice("mode", {"constant", "reflect", "edge", "wrap"})};
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim &before = amounts[i], &after = amounts[i + axes.size()];
    // What is cropped away is not there to be reflected or wrapped.
    if (op.mode != "constant")
      x = slice_axis(x, axes[i], -min(before, 0), x.dim(axes[i]) + min(before, 0) + min(after, 0));
    op.before[axes[i]] = op.mode == "constant" ? before : max(before, 0);
    op.after[axes[i]] = op.mode == "constant" ? after : max(after, 0);
  }
  return call(op, {x, fill});
}

Value range(Node& n) {
  n.ignore("stash_type");
  Values bounds = {n.scalar_input(0, "start"), n.scalar_input(1, "limit"), n.scalar_input(2, "delta")};
  std::optional<Dims> known = all_elements(stack(bounds, 0));
  if (!known) return call("arange", bounds);
  const Dim &start = (*known)[0], &limit = (*known)[1], &delta = (*known)[2];
  DType exact = is_float(start->dtype) ? DType::F64 : DType::I64;
  return progression(
      bounds[0], bounds[2],
      ops::range_length(n.builder(), cast(exact, start), cast(exact, limit), cast(exact, delta)));
}

Value center_crop_pad(Node& n) {
  Value x = n.input(0);
  Ints axes = resolve_axes(n.ints_attr("axes", iota(0, x.rank())), x.rank());
  Dims sizes = n.sizes(1, "shape");
  if (sizes.size() != axes.size())
    throw n.error("{} sizes were given for {} axes", sizes.size(), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    Dim growth = sizes[i] - x.dim(axes[i]), before = max(growth, 0) / 2 - max(-growth, 0) / 2;
    x = pad_axis(x, axes[i], before, growth - before);
  }
  return x;
}

Item constant_of_shape(Node& n) {
  Item fill = n.has_attr("value") ? n.tensor_attr("value") : n.scalar(arith::real(DType::F32, 0));
  return ElementType::of(fill).hold(broadcast(reshape(stored(fill), {}), n.sizes(0, "shape")));
}

Value diagonal_numbers(Node& n, const Value& x) {
  n.require_rank(x, 2);
  return ops::diagonal_numbers(n.builder(), x.dim(-2), x.dim(-1));
}

Value trilu(Node& n) {
  Value x = n.input(0), diagonals = diagonal_numbers(n, x),
        k = n.has_input(1) ? reshape(n.input(1), {}) : n.scalar(0);
  return where(n.flag("upper", true) ? k <= diagonals : diagonals <= k, x, x.scalar(0.0));
}

Value eye_like(Node& n) {
  Value x = n.input(0);
  return cast(n.has_attr("dtype") ? dtype_of(n.int_attr("dtype")) : x.dtype(),
              equal(diagonal_numbers(n, x), n.scalar(n.int_attr("k", 0))));
}

Dim block_size(Node& n) {
  n.require_rank(n.input(0), 4, 4);
  if (n.int_attr("blocksize") < 1) throw n.error("blocksize must be at least 1");
  return n.int_attr("blocksize");
}

Value depth_to_space(Node& n) {
  Value x = n.input(0);
  Dim block = block_size(n), batch = x.dim(0), channels = x.dim(1) / (block * block), height = x.dim(2),
      width = x.dim(3);
  Value blocks =
      n.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? transpose(reshape(x, {batch, block, block, channels, height, width}), {0, 3, 4, 1, 5, 2})
          : transpose(reshape(x, {batch, channels, block, block, height, width}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {batch, channels, height * block, width * block});
}

Value space_to_depth(Node& n) {
  Value x = n.input(0);
  Dim block = block_size(n), batch = x.dim(0), channels = x.dim(1), height = x.dim(2) / block,
      width = x.dim(3) / block;
  Ints order = n.choice("mode", {"DCR", "CRD"}) == "DCR" ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4};
  return reshape(transpose(reshape(x, {batch, channels, height, block, width, block}), order),
                 {batch, channels * block * block, height, width});
}

}  // namespace

Converters shape_converters() {
  return {
      {"CenterCropPad", 18, center_crop_pad},
      {"Concat", 4, moving([](Node& n) {
         return concatenate(n.inputs(), resolve_axis(n.int_attr("axis"), n.input(0).rank()));
       })},
      {"Constant", 1, constant},
      {"ConstantOfShape", 9, constant_of_shape},
      {"DepthToSpace", 1, depth_to_space},
      {"Expand", 8, moving([](Node& n) { return broadcast(n.input(0), n.sizes(1, "shape")); })},
      {"EyeLike", 9, eye_like},
      {"Flatten", 1, moving(flatten)},
      {"Identity", 1, [](Node& n) { return n.item(0); }},
      {"Pad", 2, moving(pad)},
      {"Range", 11, range},
      {"Reshape", 5, moving(reshape_to)},
      {"Shape", 1, shape_of},
      {"Size", 1, [](Node& n) { return n.scalar(stored(n.item(0)).count()); }},
      {"SpaceToDepth", 1, space_to_depth},
      {"Squeeze", 1, moving(squeeze_axes)},
      {"Tile", 6, moving([](Node& n) { return tile(n.input(0), n.sizes(1, "repeats")); })},
      {"Transpose", 1, moving(transpose_axes)},
      {"Trilu", 14, trilu},
      {"Unsqueeze", 1, moving(unsqueeze)},
  };
}

}  // namespace ferrule::import::onnx
