#include "import/onnx/converters.h"
#include "ops/core/indexing.h"
#include "ops/formulas.h"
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
  // The width of an antialiasing filter depends on the sizes.
  auto new_sizes = [&] {
    return n.flag("antialias") ? ir::to_dims(n.integers(3, "sizes")) : n.sizes(3, "sizes");
  };
  Dims given = by_sizes ? new_sizes()
               : n.has_attr("scales")
                   ? map(n.floats_attr("scales"), [](double scale) { return arith::real(DType::F32, scale); })
                   : map(n.known(n.input(n.opset() < 11 ? 1 : 2), "scales"), to_f32);
  if (given.size() != axes.size())
    throw n.error("{} sizes or scales were given for {} axes", given.size(), axes.size());

  std::vector<AxisChange> result;
  for (size_t i = 0; i < axes.size(); ++i) {
    bool is_filtered = n.flag("antialias") && by_sizes && given[i] != x.dim(axes[i]);
    Dim old = is_filtered ? n.settle(x.dim(axes[i]), "antialiasing filter") : x.dim(axes[i]);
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
  ops::Resampling how{n.choice("mode", {"nearest", "linear", "cubic"}),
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

/// Unlike a resize, each output has a place of its own, so the axes cannot be done one by one.
class GridSampler {
 public:
  explicit GridSampler(Node& n)
      : n_(n),
        mode_(n.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})),
        padding_(n.choice("padding_mode", {"zeros", "border", "reflection"})),
        aligns_corners_(n.flag("align_corners")) {}

  Value sample() {
    Value input = n_.input(0), grid = n_.input(1);
    n_.require_rank(input, 3, 5);
    n_.require_rank(grid, input.rank(), input.rank());
    if (grid.dim(-1) != input.rank() - 2)
      throw n_.error("the grid must end in {} coordinates", input.rank() - 2);
    DType common = grid.dtype() == input.dtype() ? grid.dtype() : accumulator_of(grid.dtype());
    grid = cast(common, grid);
    x_ = channels_last(mode_ == "nearest" ? input : cast(common, input));
    for (int64_t axis = 0; axis < input.rank() - 2; ++axis) {  // The grid lists the last axis first.
      Value unit = (slice_axis(grid, grid.rank() - 1, grid.dim(-1) - 1 - axis, 1) + 1) / 2;
      const Dim& size = x_.dim(axis + 1);
      places_.push_back(aligns_corners_ ? unit * unit.scalar(size - 1) : unit * unit.scalar(size) - 0.5);
    }
    return channels_first(cast(input.dtype(), interpolate({}, n_.scalar(arith::boolean(true)))));
  }

 private:
  Value reflected(const Value& position, const Dim& size) const {
    if (padding_ != "reflection") return position;
    double margin = aligns_corners_ ? 0 : 0.5;
    Value span = position.scalar(aligns_corners_ ? max(size - 1, 1) : size);
    return span - call("abs", {call("rem", {call("abs", {position + margin}), span * 2}) - span}) - margin;
  }

  /// Sums over the taps of the axes that `indices` does not settle yet.
  Value interpolate(const Values& indices, const Value& inside) const {
    size_t axis = indices.size();
    if (axis == places_.size()) {
      return where(inside, call(ops::GatherNd{1}, {x_, concatenate(indices, x_.rank() - 1)}), x_.scalar(0.0));
    }
    const Dim& size = x_.dim(static_cast<int64_t>(axis) + 1);
    auto at = [&](const Value& position) {
      Value fits = padding_ == "zeros"
                       ? call("and", {inside, call("and", {0 <= position, position < position.scalar(size)})})
                       : inside;
      return interpolate(concat(indices, {clamped_indices(position, size)}), fits);
    };
    const Value& place = places_[axis];
    if (mode_ == "nearest") return at(call("round", {reflected(place, size)}));
    bool is_cubic = mode_.ends_with("cubic");
    Value sum;
    for (int64_t tap : is_cubic ? iota(-1, 3) : iota(0, 2)) {
      Value position = call("floor", {place}) + static_cast<double>(tap);
      Value term = at(reflected(position, size)) * tap_weight(is_cubic, -0.75, position - place);
      sum = sum ? sum + term : term;
    }
    return sum;
  }

  Node& n_;
  std::string mode_, padding_;
  bool aligns_corners_;
  Value x_;
  Values places_;
};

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
          {"GridSample", 16, [](Node& n) { return GridSampler(n).sample(); }},
          {"Resize", 10, resize},
          {"Upsample", 7, resize}};
}

}  // namespace ferrule::import::onnx
