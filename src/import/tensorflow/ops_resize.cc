// Resizing works one axis at a time: each output position takes a weighted sum of a few input positions.
// The positions and weights are ordinary tensors, computed in f32 as TensorFlow does, which fold when the
// sizes are fixed.

#include <numbers>

#include "import/sizes.h"
#include "import/tensorflow/node.h"
#include "ops/arrange.h"
#include "ops/core/indexing.h"
#include "ops/formulas.h"

namespace ferrule::import::tensorflow {
namespace {

/// The height or the width of an image, on its way to a new size.
struct Resizing {
  Node& n;
  Value x;
  int64_t axis;
  Dim size;

  Value number(const Dim& value) const { return n.scalar(cast(DType::F32, value)); }
  Value outputs() const { return cast(DType::F32, ops::positions(n.builder(), size)); }
  Value taps(const Dim& count) const { return cast(DType::F32, ops::positions(n.builder(), count)); }

  /// How many input positions go to one output position.
  Value scale() const {
    Dim shorter = n.flag("align_corners") ? select(size > 1, 1, 0) : 0;
    return number(x.dim(axis) - shorter) / number(size - shorter);
  }

  /// Where each output position lies in the input.
  Value coordinates() const {
    return n.flag("half_pixel_centers") ? (outputs() + 0.5) * scale() - 0.5 : outputs() * scale();
  }

  Value at(const Value& positions) const {
    return call(ops::Take{axis}, {x, clamped_indices(positions, x.dim(axis))});
  }

  /// Both have a row for each output position.
  Value weighted_sum(const Value& positions, const Value& weights) const {
    Value terms = cast(DType::F32, at(positions)) *
                  reshape(weights, concat(weights.shape(), Dims(x.rank() - 1 - axis, 1)));
    return drop_axes(reduce("add", terms, {axis + 1}), {axis + 1});
  }

  Value is_inside(const Value& positions) const {
    return (0 <= positions) & (positions < number(x.dim(axis)));
  }
};

auto resizing(Value (*along)(const Resizing&)) {
  return [along](Node& n) {
    n.require_rank(n.input(0), 4, 4);
    Dims sizes = n.sizes(1);
    if (sizes.size() != 2) throw n.error("its size must be a height and a width");
    n.builder().require(sizes[0] > 0 && sizes[1] > 0, "the new height and width must be positive");
    return along({n, along({n, n.input(0), 1, sizes[0]}), 2, sizes[1]});
  };
}

Value normalized(const Value& weights) {
  Value total = reduce("add", weights, {1});
  return where(abs(total) < 1e-35, total.scalar(0.0), weights / total);
}

Value nearest(const Resizing& r) {
  Value place = (r.n.flag("half_pixel_centers") ? r.outputs() + 0.5 : r.outputs()) * r.scale(),
        below = floor(place);
  return r.at(r.n.flag("align_corners") ? where(place - below < 0.5, below, below + 1) : below);
}

Value bilinear(const Resizing& r) {
  Value place = r.coordinates(), below = floor(place);
  Value low = cast(DType::F32, r.at(below)), high = cast(DType::F32, r.at(call("ceil", {place})));
  return low + (high - low) * along_axis(place - below, r.axis, r.x.rank());
}

/// TensorFlow takes its weights from a table with 1024 steps.
Value bicubic(const Resizing& r) {
  Value place = insert_axis(r.coordinates(), 1), below = floor(place), tap = r.taps(4) - 1;
  Value distance = tap - call("round", {(place - below) * 1024}) / 1024;
  if (!r.n.flag("half_pixel_centers")) return r.weighted_sum(below + tap, cubic_weight(distance, -0.75));
  return r.weighted_sum(below + tap, normalized(where(r.is_inside(below + tap), cubic_weight(distance, -0.5),
                                                      tap.scalar(0.0))));
}

Value by_area(const Resizing& r) {
  Value output = insert_axis(r.outputs(), 1), start = output * r.scale(), end = (output + 1) * r.scale();
  Value source = floor(start) + r.taps(ceil_div(r.x.dim(r.axis), max(r.size - 1, 1)) + 1);
  return r.weighted_sum(source, maximum(minimum(end, source + 1) - maximum(start, source), 0) / r.scale());
}

struct Filter {
  const char* name;
  double radius;
  Value (*weight)(const Value& distance, double radius);
};

Value lanczos(const Value& d, double radius) {
  Value angle = d * std::numbers::pi;
  return where(d <= 1e-3, d.scalar(1.0),
               radius * call("sin", {angle}) * call("sin", {angle / radius}) / (angle * angle));
}

Value mitchell(const Value& d, double /*radius*/) {
  return where(d < 1, (7.0 / 6 * d - 2) * d * d + 8.0 / 9,
               ((-7.0 / 18 * d + 2) * d - 10.0 / 3) * d + 16.0 / 9);
}

/// Each is 0 from its radius on.
const std::vector<Filter> filters = {
    {"lanczos3", 3, lanczos},
    {"lanczos1", 1, lanczos},
    {"lanczos5", 5, lanczos},
    {"gaussian", 1.5, [](const Value& d, double) { return exp(d * d * -2); }},
    {"box", 1,
     [](const Value& d, double) { return (cast(d.dtype(), d < 0.5) + cast(d.dtype(), d <= 0.5)) / 2; }},
    {"triangle", 1, [](const Value& d, double) { return 1 - d; }},
    {"keyscubic", 2, [](const Value& d, double) { return cubic_weight(d, -0.5); }},
    {"mitchellcubic", 2, mitchell},
};

Value by_filter(const Resizing& r) {
  std::string name =
      r.n.choice("kernel_type", map(filters, [](const Filter& filter) { return std::string(filter.name); }));
  const Filter& filter = *std::ranges::find(filters, name, &Filter::name);
  auto own_entry = [&](int64_t input) { return pick(reshape(r.n.input(input), {2}), 0, r.axis - 1); };
  // Antialiasing stretches the filter when shrinking.
  Value step = 1 / own_entry(2), stretch = r.n.flag("antialias", true) ? maximum(step, 1) : step.scalar(1.0),
        reach = stretch * filter.radius;
  Value centre = (insert_axis(r.outputs(), 1) + 0.5) * step + -step * own_entry(3),
        old_size = r.number(r.x.dim(r.axis));
  Value count = cast(DType::I64, minimum(call("ceil", {reach}) * 2 + 1, old_size));
  Value source = maximum(call("ceil", {centre - reach - 0.5}), 0) +
                 r.taps(max(read_integers(count, Sign::NonNegative)[0], 1));
  Value distance = abs((source + 0.5 - centre) * (1 / stretch));
  Value counts = r.is_inside(source) & (distance < filter.radius) & (0 <= centre) & (centre <= old_size);
  return r.weighted_sum(
      source, normalized(where(counts, filter.weight(distance, filter.radius), distance.scalar(0.0))));
}

// ---- Projective warps ----

/// Brings a coordinate inside an axis, unless what lies outside is to be filled.
Value folded(const Value& at, const Value& size, const std::string& mode) {
  if (mode == "CONSTANT") return at;
  auto whole = [](const Value& x) { return call("trunc", {x}); };
  Value last = size - 1, moved = at;
  if (mode == "WRAP") {
    moved = where(at < 0, at + size * (whole(-at / last) + 1),
                  where(last < at, at - size * whole(at / last), at));
  } else if (mode == "REFLECT") {
    Value period = size * 2, rest = at - period * whole(at / period);
    moved = where(at < 0, where(rest < -size, rest + period, -rest - 1),
                  where(size <= rest, period - rest - 1, rest));
  }
  return where(size <= 1, at.scalar(0.0), clamp(moved, at.scalar(0.0), last));
}

/// Everything is laid out as [image, row, column, 1].
Value warp(Node& n) {
  n.ignore({"dtype"});
  const Value& images = n.input(0);
  n.require_rank(images, 4, 4);
  n.require_rank(n.input(1), 2, 2);
  Dims sizes = n.sizes(2);
  if (sizes.size() != 2) throw n.error("its output_shape must be a height and a width");
  Values t = map(cut(n.input(1), 1, Dims(8, 1)), [](const Value& entry) { return along_axis(entry, 0, 4); });
  auto steps = [&](int64_t axis) {
    return cast(DType::F32, ops::positions(n.builder(), sizes[axis - 1], axis, 4));
  };
  auto extent = [&](int64_t axis) { return n.scalar(cast(DType::F32, images.dim(axis))); };
  std::string mode = n.choice("fill_mode", {"CONSTANT", "REFLECT", "WRAP", "NEAREST"});
  Value depth = t[6] * steps(2) + t[7] * steps(1) + 1;
  Value x = folded((t[0] * steps(2) + t[1] * steps(1) + t[2]) / depth, extent(2), mode);
  Value y = folded((t[3] * steps(2) + t[4] * steps(1) + t[5]) / depth, extent(1), mode);
  Value fill = cast(images.dtype(), n.input_count() > 3 ? n.scalar_input(3) : n.scalar(0));
  auto pixel = [&](const Value& row, const Value& column) {
    Value offsets = clamped_indices(row, images.dim(1)) * n.scalar(images.dim(2)) +
                    clamped_indices(column, images.dim(2));
    Value found = call(ops::GatherNd{1}, {merge_axes(images, 1, 3),
                                          broadcast(offsets, {images.dim(0), sizes[0], sizes[1], 1})});
    return where((0 <= row) & (row < extent(1)) & (0 <= column) & (column < extent(2)), found, fill);
  };
  auto blend = [](const Value& place, const auto& at) {
    Value low = floor(place);
    return (low + 1 - place) * cast(DType::F32, at(low)) + (place - low) * cast(DType::F32, at(low + 1));
  };
  Value result = n.choice("interpolation", {"NEAREST", "BILINEAR"}) == "NEAREST"
                     ? pixel(call("round_away", {y}), call("round_away", {x}))
                     : blend(y, [&](const Value& row) {
                         return blend(x, [&](const Value& column) { return pixel(row, column); });
                       });
  return where(equal(depth, 0), fill, cast(images.dtype(), result));
}

}  // namespace

Converters resize_converters() {
  return {
      {"ImageProjectiveTransformV2", warp},       {"ImageProjectiveTransformV3", warp},
      {"ResizeArea", resizing(by_area)},          {"ResizeBicubic", resizing(bicubic)},
      {"ResizeBilinear", resizing(bilinear)},     {"ResizeNearestNeighbor", resizing(nearest)},
      {"ScaleAndTranslate", resizing(by_filter)},
  };
}

}  // namespace ferrule::import::tensorflow
