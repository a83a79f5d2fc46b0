#include "import/onnx/converters.h"
#include "ops/formulas.h"
#include "ops/nn/grid_sample.h"
#include "ops/nn/resize.h"

namespace ferrule::import::onnx {
namespace {

Dim to_f32(const Dim& x) { return cast(DType::F32, x); }

/// Whole factors and their reciprocals keep a symbolic size in integers, where the algebra can follow it.
Dim scaled_size(const Dim& size, const Dim& scale) {
  double in_64ths = as_real(scale).value_or(0.1) * 64;
  if (in_64ths < 1e6 && in_64ths == static_cast<double>(static_cast<int64_t>(in_64ths)))
    return size * static_cast<int64_t>(in_64ths) / 64;
  return max(cast(DType::I64, to_f32(size) * scale), 0);
}

std::vector<ops::AxisChange> axis_changes(Node& n) {
  using ops::AxisChange;
  Value x = n.input(0);
  Ints axes = resolve_axes(n.ints_attr("axes", iota(0, x.rank())), x.rank());
  std::string policy = n.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  bool by_sizes = n.has_input(3) && n.input(3).count() != 0;
  Dims given = by_sizes ? n.sizes(3, "sizes")
               : n.has_attr("scales")
                   ? map(n.floats_attr("scales"), [](double scale) { return arith::real(DType::F32, scale); })
                   : map(n.known(n.input(n.opset() < 11 ? 1 : 2), "scales"), to_f32);
  if (given.size() != axes.size())
    throw n.error("{} sizes or scales were given for {} axes", given.size(), axes.size());

  std::vector<AxisChange> result;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& old = x.dim(axes[i]);
    if (!by_sizes) n.builder().require(given[i] > 0, "Resize: scales must be positive");
    result.push_back(by_sizes ? AxisChange{axes[i], given[i], to_f32(given[i]) / to_f32(old)}
                              : AxisChange{axes[i], scaled_size(old, given[i]), given[i]});
  }
  if (!by_sizes || policy == "stretch" || result.empty()) return result;
  Dim common = result[0].scale;
  for (const AxisChange& change : result)
    common = policy == "not_larger" ? min(common, change.scale) : max(common, change.scale);
  for (AxisChange& change : result) {
    change = {change.axis, max(cast(DType::I64, to_f32(x.dim(change.axis)) * common + like(common, 0.5)), 0),
              common};
  }
  return result;
}

/// Filters that overshoot or average round an integer to the nearest that there is. The others truncate.
Value resample(const ops::Resampling& how, const Value& x, const std::vector<ops::AxisChange>& changes) {
  bool rounds = is_integer(x.dtype()) && (how.mode == "cubic" || (how.mode == "linear" && how.antialias));
  if (!rounds) return how.resize(x, changes);
  auto [lowest, highest] = ElementType(x.dtype()).range();
  return cast(x.dtype(),
              minimum(maximum(call("round", {how.resize(as_float(x), changes)}), lowest), highest));
}

/// ONNX Runtime, like PyTorch, copies a tensor if the scales are too slight to change any of its sizes.
Value unless_sizes_stay(const Value& x, const std::vector<ops::AxisChange>& changes, const Value& resized) {
  Dim sizes_stay = arith::boolean(true);
  Value copy = x;
  bool has_slight_scale = false;
  for (const ops::AxisChange& change : changes) {
    double scale = as_real(change.scale).value_or(1);
    if (scale < 1 || scale >= 2 || !change.crop.empty()) return resized;
    has_slight_scale = has_slight_scale || scale > 1;
    sizes_stay = sizes_stay && eq(change.size, x.dim(change.axis));
    copy = pad_axis(copy, change.axis, 0, change.size - x.dim(change.axis));
  }
  if (!has_slight_scale || is_false(sizes_stay)) return resized;
  return where({x.builder(), x.builder().scalar(sizes_stay)}, copy, resized);
}

Value resize(Node& n) {
  bool has_first_name = n.op_type() == "Upsample" && n.string_attr("mode", "") == "bilinear";
  ops::Resampling how{has_first_name ? "linear" : n.choice("mode", {"nearest", "linear", "cubic"}),
                      "asymmetric",
                      "floor",
                      n.float_attr("cubic_coeff_a", -0.75),
                      n.flag("exclude_outside"),
                      n.flag("antialias"),
                      n.float_attr("extrapolation_value", 0)};
  std::vector<ops::AxisChange> changes = axis_changes(n);
  if (n.opset() >= 11) {
    how.transform = n.choice("coordinate_transformation_mode",
                             {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                              "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
    how.rounding = n.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  }
  for (int64_t i = 0, count = std::ssize(changes); how.transform == "tf_crop_and_resize" && i < count; ++i) {
    Value region = reshape(cast(DType::F32, n.input(1)), {2, count});
    changes[i].crop = cut(drop_axes(slice_axis(region, 1, i, 1), {1}), 0, {1, 1});
  }
  Value x = n.input(0);
  if (n.opset() >= 11 || how.mode != "nearest")
    return unless_sizes_stay(x, changes, resample(how, x, changes));
  // The first versions round up along an axis that shrinks.
  for (const ops::AxisChange& change : changes) {
    how.rounding = as_real(change.scale) < 1 ? "ceil" : "floor";
    x = how.resize(x, {change});
  }
  return unless_sizes_stay(n.input(0), changes, x);
}

Value grid_sample(Node& n) {
  std::string mode = n.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  n.require_rank(n.input(0), 3, 5);
  n.require_rank(n.input(1), n.input(0).rank(), n.input(0).rank());
  ops::GridSample op{mode.starts_with("bi") ? mode.substr(2) : mode,
                     n.choice("padding_mode", {"zeros", "border", "reflection"}), n.flag("align_corners")};
  return channels_first(call(op, {channels_last(n.input(0)), n.input(1)}));
}

Value affine_grid(Node& n) {
  Value theta = n.input(0);
  Dims sizes = n.sizes(1, "size");
  if (sizes.size() < 3) throw n.error("size must have at least 3 entries");
  Dims image = sublist(sizes, 2, std::ssize(sizes));
  int64_t axes = std::ssize(image);
  bool aligns_corners = n.flag("align_corners");
  Values coordinates = map(iota(0, axes), [&](int64_t i) {
    int64_t axis = axes - 1 - i;  // The grid lists the last axis first.
    Value at = cast(theta.dtype(), ops::positions(n.builder(), image[axis], axis, axes));
    return broadcast((aligns_corners ? at * 2 / at.scalar(max(image[axis] - 1, 1))
                                     : (at * 2 + 1) / at.scalar(image[axis])) -
                         1,
                     image);
  });
  coordinates.push_back(broadcast(coordinates[0].scalar(1.0), image));
  n.require_rank(theta, 3, 3);
  Value moved = call("matmul", {merge_axes(stack(coordinates, axes), 0, axes), swap_axes(theta, 1, 2)});
  return reshape(moved, concat(concat({theta.dim(0)}, image), {axes}));
}

}  // namespace

Converters resize_converters() {
  return {{"AffineGrid", 20, affine_grid},
          {"GridSample", 16, grid_sample},
          {"Resize", 10, resize},
          {"Upsample", 7, resize}};
}

}  // namespace ferrule::import::onnx
