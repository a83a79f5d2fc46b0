#include "ops/nn/resize.h"

#include <cmath>

#include "ops/arrange.h"
#include "ops/core/indexing.h"
#include "ops/formulas.h"

namespace ferrule::ops {
namespace {

void require_choice(std::string_view attribute, const std::string& given,
                    const std::vector<std::string>& choices) {
  if (!contains(choices, given))
    throw Error(ErrorKind::Value, "{} cannot be {}", attribute, quote(given))
        .hint("it may be " + join(choices));
}

/// Where each output position lies in the input.
Value source_coordinates(const std::string& transform, const Value& x, const AxisChange& change) {
  const Expr& old = x.dim(change.axis);
  Value i = cast(DType::F32, positions(x.builder(), change.size)), scale = i.scalar(change.scale);
  if (!change.crop.empty()) {
    Value from = change.crop[0] * i.scalar(old - 1),
          extent = (change.crop[1] - change.crop[0]) * i.scalar(old - 1);
    return from +
           where(i.scalar(change.size) < 2, extent / 2, i * extent / i.scalar(max(change.size - 1, 1)));
  }
  if (transform == "asymmetric") return i / scale;
  if (transform == "tf_half_pixel_for_nn") return (i + 0.5) / scale;
  if (transform == "align_corners") return i * i.scalar(old - 1) / i.scalar(max(change.size - 1, 1));
  Value centred = (i + 0.5) / scale - 0.5;
  if (transform == "pytorch_half_pixel") return centred * i.scalar(select(change.size > 1, 1, 0));
  if (transform == "half_pixel") return centred;
  return centred + i.scalar(old) / 2 * (1 - i.scalar(change.size) / (scale * i.scalar(old)));
}

Value take_clamped(const Value& x, int64_t axis, const Value& positions) {
  return call(Take{axis}, {x, clamped_indices(positions, x.dim(axis))});
}

Value resize_nearest(const Resampling& how, const Value& x, const AxisChange& change) {
  Value at = source_coordinates(how.transform, x, change);
  if (how.rounding == "round_prefer_floor") return take_clamped(x, change.axis, call("ceil", {at - 0.5}));
  if (how.rounding == "round_prefer_ceil") return take_clamped(x, change.axis, floor(at + 0.5));
  return take_clamped(x, change.axis, call(how.rounding.c_str(), {at}));
}

/// Antialiasing stretches the filter when shrinking.
Value filter_weights(const Resampling& how, const Value& distance, const Expr& squeeze, const Value& source,
                     const Expr& size) {
  Value weight = tap_weight(how.mode == "cubic", how.cubic_a, distance * distance.scalar(squeeze));
  return how.exclude_outside
             ? where((0 <= source) & (source < source.scalar(size)), weight, weight.scalar(0.0))
             : weight;
}

/// For a filter that is wide, or whose width is open: its taps are an axis.
Value sum_over_taps(const Resampling& how, const Value& x, const AxisChange& change, const Expr& squeeze,
                    const Expr& reach) {
  Value at = insert_axis(source_coordinates(how.transform, x, change), 1);
  Value source = floor(at) + cast(DType::F32, positions(x.builder(), 2 * reach)) + at.scalar(1 - reach);
  Value weights = filter_weights(how, source - at, squeeze, source, x.dim(change.axis));
  weights = reshape(weights / reduce("add", weights, {1}),
                    concat(weights.shape(), Exprs(x.rank() - 1 - change.axis, 1)));
  Value terms = take_clamped(x, change.axis, source) * cast(x.dtype(), weights);
  return drop_axes(reduce("add", terms, {change.axis + 1}), {change.axis + 1});
}

Value interpolate(const Resampling& how, const Value& x, const AxisChange& change) {
  constexpr double most_unrolled = 32;
  Expr one = like(change.scale, 1), squeeze = how.antialias ? min(change.scale, one) : one;
  Expr radius = apply(arith::Op::Ceil, {like(one, how.mode == "linear" ? 1 : 2) / squeeze});
  Expr span = clamp(cast(DType::I64, radius), 1, 4 * x.dim(change.axis) + 2);
  if (!is_const(radius) || !is_true(like(one, 1) <= radius && radius <= like(one, most_unrolled)))
    return sum_over_taps(how, x, change, squeeze, span);
  int64_t reach = cast(DType::I64, radius)->value;
  Value at = source_coordinates(how.transform, x, change), below = floor(at), total = at.scalar(0.0);
  Values sources, weights;
  for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
    sources.push_back(below + static_cast<double>(tap));
    weights.push_back(filter_weights(how, sources.back() - at, squeeze, sources.back(), x.dim(change.axis)));
    total = total + weights.back();
  }
  Value sum;
  for (size_t i = 0; i < sources.size(); ++i) {
    Value weight = cast(x.dtype(), how.exclude_outside || how.antialias ? weights[i] / total : weights[i]);
    Value term = take_clamped(x, change.axis, sources[i]) * along_axis(weight, change.axis, x.rank());
    sum = sum ? sum + term : term;
  }
  return sum;
}

struct Resize : Resampling {
  static constexpr const char* name = "resize";
  Exprs shape;
  Exprs scales;  ///< For each axis. With none, they are the ratios of the sizes.
  static void fields(auto&& f) {
    f("shape", &Resize::shape);
    Resampling::fields(f);
    f("scales", &Resize::scales);
  }

  Value formula(const Values& x) const {
    if (std::ssize(shape) != x[0].rank())
      throw Error(ErrorKind::Value, "{} sizes were given for {} axes", shape.size(), x[0].rank());
    if (!scales.empty() && scales.size() != shape.size())
      throw Error(ErrorKind::Value, "{} scales were given for {} axes", scales.size(), x[0].rank());
    return resize(x[0], map(iota(0, x[0].rank()), [&](int64_t axis) {
                    Expr ratio = cast(DType::F32, shape[axis]) / cast(DType::F32, x[0].dim(axis));
                    return AxisChange{axis, shape[axis],
                                      scales.empty() ? ratio : cast(DType::F32, scales[axis])};
                  }));
  }
};
FERRULE_COMPOSITE(Resize, 1, 1);

}  // namespace

Value tap_weight(bool is_cubic, double a, const Value& distance) {
  return is_cubic ? cubic_weight(distance, a) : maximum(1 - abs(distance), 0);
}

Value Resampling::resize(const Value& input, const std::vector<AxisChange>& changes) const {
  require_choice("mode", mode, {"nearest", "linear", "cubic"});
  bool crops = !changes.empty() && !changes[0].crop.empty();
  if (!crops)
    require_choice("transform", transform,
                   {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                    "tf_half_pixel_for_nn"});
  require_choice("rounding", rounding, {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "round"});
  Value x = mode == "nearest" || input.dtype() == DType::F64 ? input : cast(DType::F32, input);
  for (const AxisChange& change : changes) {
    if (!crops && change.size == x.dim(change.axis) && as_real(change.scale).value_or(1) == 1) continue;
    x = mode == "nearest" ? resize_nearest(*this, x, change) : interpolate(*this, x, change);
  }
  for (size_t i = 0; crops && i < changes.size(); ++i) {
    Value at = along_axis(source_coordinates(transform, input, changes[i]), changes[i].axis, x.rank());
    x = where((at < 0) | (at.scalar(input.dim(changes[i].axis) - 1) < at), x.scalar(beyond_crop), x);
  }
  return cast(input.dtype(), x);
}

}  // namespace ferrule::ops
