// Resizing works one axis at a time: each output position takes a weighted sum of a few input positions.
// The positions and weights are ordinary tensors, which fold when the sizes are fixed.

#include "import/onnx/node.h"
#include "ops/arrange.h"
#include "ops/formulas.h"
#include "ops/indexing.h"

namespace ferrule::import::onnx {
namespace {

Dim to_f32(const Dim& x) { return cast(DType::F32, x); }

/// The weight of a sample at `distance`: a triangle, or Keys' cubic with parameter `a`.
Value tap_weight(bool is_cubic, double a, const Value& distance) {
  return is_cubic ? cubic_weight(distance, a) : maximum(1 - abs(distance), 0);
}

struct AxisChange {
  int64_t axis;
  Dim size;   ///< The new one.
  Dim scale;  ///< An f32. Where the node gives it, it may not be the ratio of the rounded sizes.
};

class Resizer {
 public:
  explicit Resizer(Node& n)
      : n_(n),
        mode_(n.choice("mode", {"nearest", "linear", "cubic"})),
        transform_(n.opset() < 11 ? "asymmetric"
                                  : n.choice("coordinate_transformation_mode",
                                             {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                              "align_corners", "asymmetric", "tf_half_pixel_for_nn"})),
        rounding_(n.opset() < 11 ? "floor"
                                 : n.choice("nearest_mode",
                                            {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        cubic_a_(n.float_attr("cubic_coeff_a", -0.75)),
        exclude_outside_(n.flag("exclude_outside")),
        antialias_(n.flag("antialias")) {
    n.ignore("extrapolation_value");  // It concerns only tf_crop_and_resize.
  }

  Value resize() {
    Value input = n_.input(0);
    Value x = mode_ == "nearest" || input.dtype() == DType::F64 ? input : cast(DType::F32, input);
    for (const AxisChange& change : changes()) {
      if (change.size == x.dim(change.axis) && as_real(change.scale).value_or(1) == 1) continue;
      x = mode_ == "nearest" ? nearest(x, change) : interpolate(x, change);
    }
    return cast(input.dtype(), x);
  }

 private:
  std::vector<AxisChange> changes() {
    Value x = n_.input(0);
    Ints axes = resolve_axes(n_.ints_attr("axes", iota(0, x.rank())), x.rank());
    std::string policy = n_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    bool by_sizes = n_.has_input(3) && n_.input(3).count() != 0;
    Dims given = by_sizes                ? n_.sizes(3, "sizes")
                 : n_.has_attr("scales") ? map(n_.floats_attr("scales"),
                                               [](double scale) { return arith::real(DType::F32, scale); })
                                         : map(n_.known(n_.opset() < 11 ? 1 : 2, "scales"), to_f32);
    if (given.size() != axes.size())
      throw n_.error("{} sizes or scales were given for {} axes", given.size(), axes.size());

    std::vector<AxisChange> result;
    for (size_t i = 0; i < axes.size(); ++i) {
      const Dim& old = x.dim(axes[i]);
      if (!by_sizes) n_.builder().require(given[i] > 0, "Resize: scales must be positive");
      result.push_back(by_sizes ? AxisChange{axes[i], given[i], to_f32(given[i]) / to_f32(old)}
                                : AxisChange{axes[i], scaled(old, given[i]), given[i]});
    }
    if (!by_sizes || policy == "stretch" || result.empty()) return result;
    Dim common = result[0].scale;
    for (const AxisChange& change : result)
      common = policy == "not_larger" ? min(common, change.scale) : max(common, change.scale);
    for (AxisChange& change : result) {
      change = {change.axis,
                max(cast(DType::I64, to_f32(x.dim(change.axis)) * common + like(common, 0.5)), 0), common};
    }
    return result;
  }

  /// Whole factors and their reciprocals keep a symbolic size in integers, where the algebra can follow it.
  static Dim scaled(const Dim& size, const Dim& scale) {
    double in_64ths = as_real(scale).value_or(0.1) * 64;
    if (in_64ths < 1e6 && in_64ths == static_cast<double>(static_cast<int64_t>(in_64ths)))
      return size * static_cast<int64_t>(in_64ths) / 64;
    return max(cast(DType::I64, to_f32(size) * scale), 0);
  }

  /// Where each output position lies in the input.
  Value coordinates(const Dim& old, const AxisChange& change) const {
    Value i = cast(DType::F32, ops::positions(n_.builder(), change.size)), scale = n_.scalar(change.scale);
    if (transform_ == "asymmetric") return i / scale;
    if (transform_ == "tf_half_pixel_for_nn") return (i + 0.5) / scale;
    if (transform_ == "align_corners") return i * i.scalar(old - 1) / i.scalar(max(change.size - 1, 1));
    Value centred = (i + 0.5) / scale - 0.5;
    if (transform_ == "pytorch_half_pixel") return centred * i.scalar(select(change.size > 1, 1, 0));
    if (transform_ == "half_pixel") return centred;
    return centred + i.scalar(old) / 2 * (1 - i.scalar(change.size) / (scale * i.scalar(old)));
  }

  static Value take_clamped(const Value& x, int64_t axis, const Value& positions) {
    return call(ops::Take{axis}, {x, clamped_indices(positions, x.dim(axis))});
  }

  Value nearest(const Value& x, const AxisChange& change) const {
    Value at = coordinates(x.dim(change.axis), change);
    if (rounding_ == "round_prefer_floor") return take_clamped(x, change.axis, call("ceil", {at - 0.5}));
    if (rounding_ == "round_prefer_ceil") return take_clamped(x, change.axis, call("floor", {at + 0.5}));
    bool rounds_up = rounding_ == "ceil" || (n_.opset() < 11 && as_real(change.scale) < 1);
    return take_clamped(x, change.axis, call(rounds_up ? "ceil" : "floor", {at}));
  }

  Value interpolate(const Value& x, const AxisChange& change) const {
    // Antialiasing stretches the filter when shrinking.
    if (antialias_ && !is_const(change.scale))
      throw n_.unsupported("antialiasing with sizes that are not fixed");
    double squeeze = antialias_ ? std::min(as_real(change.scale).value_or(1), 1.0) : 1;
    if (squeeze < 1.0 / 256) throw n_.unsupported("antialiasing that shrinks by more than 256");
    auto reach = static_cast<int64_t>(std::ceil((mode_ == "linear" ? 1 : 2) / squeeze));
    const Dim& old = x.dim(change.axis);
    Value at = coordinates(old, change), below = call("floor", {at}), total = at.scalar(0.0);
    Values sources, weights;
    for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
      Value source = below + static_cast<double>(tap),
            weight = tap_weight(mode_ == "cubic", cubic_a_, (source - at) * squeeze);
      if (exclude_outside_)
        weight = where(call("and", {0 <= source, source < at.scalar(old)}), weight, at.scalar(0.0));
      sources.push_back(source);
      weights.push_back(weight);
      total = total + weight;
    }
    Value sum;
    for (size_t i = 0; i < sources.size(); ++i) {
      Value weight = cast(x.dtype(), exclude_outside_ || antialias_ ? weights[i] / total : weights[i]);
      Value term = take_clamped(x, change.axis, sources[i]) * along_axis(weight, change.axis, x.rank());
      sum = sum ? sum + term : term;
    }
    return sum;
  }

  Node& n_;
  std::string mode_, transform_, rounding_;
  double cubic_a_;
  bool exclude_outside_, antialias_;
};

/// Unlike a resize, each output has a place of its own, so the axes cannot be done one by one.
class GridSampler {
 public:
  explicit GridSampler(Node& n)
      : n_(n),
        mode_(n.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})),
        padding_(n.choice("padding_mode", {"zeros", "border", "reflection"})),
        aligns_corners_(n.flag("align_corners")) {}

  Value sample() {
    Value input = n_.input(0), grid = cast(accumulator_of(n_.input(1).dtype()), n_.input(1));
    n_.require_rank(input, 3, 5);
    n_.require_rank(grid, input.rank(), input.rank());
    if (grid.dim(-1) != input.rank() - 2)
      throw n_.error("the grid must end in {} coordinates", input.rank() - 2);
    x_ = channels_last(mode_ == "nearest" ? input : cast(grid.dtype(), input));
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

}  // namespace

Converters resize_converters() {
  auto resize = [](Node& n) { return Resizer(n).resize(); };
  return {{"GridSample", 16, [](Node& n) { return GridSampler(n).sample(); }},
          {"Resize", 10, resize},
          {"Upsample", 7, resize}};
}

}  // namespace ferrule::import::onnx
