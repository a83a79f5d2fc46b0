#include <array>
#include <cmath>
#include "import/gather.h"
#include "import/onnx/converters.h"
#include "import/onnx/sampling.h"
#include "ops/formulas.h"

namespace ferrule::import::onnx {
namespace {

// While a region is pooled, the axes are [region, row, sample of the row, column, sample of the column].
const Ints sample_axes = {2, 4};

Value region_column(const Value& regions, int64_t i) {
  return reshape(slice_axis(regions, 1, i, 1), {regions.dim(0), 1, 1, 1, 1});
}

/// The greatest of some whole numbers, and at least 1.
Dim greatest_count(const Value& counts) {
  Value greatest = reduce("max", cast(DType::I64, counts), iota(0, counts.rank()));
  return read_integers(maximum(greatest, 1), Sign::NonNegative)[0];
}

Value finish_regions(Node& n, const Value& pooled) {
  return cast(n.input(0).dtype(), channels_first(drop_axes(pooled, sample_axes)));
}

Value align_regions(Node& n) {
  n.require_rank(n.input(0), 4, 4);
  n.require_rank(n.input(1), 2, 2);
  Value images = channels_last(n.input(0));
  bool is_centred = n.opset() >= 16 && n.choice("coordinate_transformation_mode",
                                                {"half_pixel", "output_half_pixel"}) == "half_pixel";
  Value corners = n.input(1) * n.float_attr("spatial_scale", 1) - (is_centred ? 0.5 : 0);
  std::array bins = {n.count_attr("output_height", 1), n.count_attr("output_width", 1)};
  int64_t ratio = n.int_attr("sampling_ratio", 0);
  Value is_sample = n.scalar(arith::boolean(true)), is_inside = is_sample, count = images.scalar(1.0);
  Values places = map(iota(0, 2), [&](int64_t i) {
    auto numbers = [&](const Dim& size, int64_t axis) {
      return cast(images.dtype(), ops::positions(n.builder(), size, axis, 5));
    };
    Value start = region_column(corners, 1 - i), extent = region_column(corners, 3 - i) - start;
    Value step = (is_centred ? extent : maximum(extent, 1)) / static_cast<double>(bins[i]);
    Value own_count = ratio > 0 ? step.scalar(Dim(ratio)) : maximum(call("ceil", {step}), 0);
    Value sample = numbers(ratio > 0 ? ratio : greatest_count(own_count), sample_axes[i]);
    Value at =
        start + numbers(bins[i], sample_axes[i] - 1) * step + (sample + 0.5) * step / maximum(own_count, 1);
    Value size = at.scalar(images.dim(i + 1));
    is_sample = is_sample & (sample < own_count);
    is_inside = is_inside & (-1 <= at) & (at <= size);
    count = count * own_count;
    return clamp(at, at.scalar(0.0), size - 1);
  });
  Values terms = weighted_corners(images, along_axis(n.input(2), 0, 5), places);
  bool averages = n.choice("mode", {"avg", "max"}) == "avg";
  Value zero = images.scalar(0.0),
        samples = where(insert_axis(is_inside, 5), fold(averages ? "add" : "maximum", terms), zero);
  samples = where(insert_axis(is_sample, 5), samples, averages ? zero : zero.scalar(-HUGE_VAL));
  count = insert_axis(count, count.rank());
  Value pooled = averages ? reduce("add", samples, sample_axes) / count : reduce("max", samples, sample_axes);
  return finish_regions(n, where(0 < count, pooled, zero));
}

Value pool_regions(Node& n) {
  n.require_rank(n.input(0), 4, 4);
  n.require_rank(n.input(1), 2, 2);
  Value images = channels_last(n.input(0)), regions = n.input(1);
  Value corners = regions * n.float_attr("spatial_scale", 1);
  corners = sign(corners) * floor(abs(corners) + 0.5);
  Ints bins = n.ints_attr("pooled_shape");
  if (bins.size() != 2) throw n.error("pooled_shape must have 2 entries");
  Value pixel = cast(DType::I64, region_column(regions, 0)), is_filled = n.scalar(arith::boolean(true));
  for (int64_t i : {0, 1}) {
    const Dim& size = images.dim(i + 1);
    Value start = region_column(corners, 2 - i),
          step = maximum(region_column(corners, 4 - i) - start + 1, 1) / static_cast<double>(bins[i]);
    Value bin = cast(step.dtype(), ops::positions(n.builder(), bins[i], sample_axes[i] - 1, 5));
    Value from = clamped_indices(start + floor(bin * step), size + 1),
          to = clamped_indices(start + call("ceil", {(bin + 1) * step}), size + 1);
    Value at = from + ops::positions(n.builder(), greatest_count(to - from), sample_axes[i], 5);
    pixel = pixel * n.scalar(size) + maximum(minimum(at, to - 1), 0);
    is_filled = is_filled & (from < to);
  }
  Value pooled = reduce("max", gather(merge_axes(images, 0, 3), pixel, 0), sample_axes);
  return finish_regions(n, where(insert_axis(is_filled, 5), pooled, images.scalar(0.0)));
}

}  // namespace

Converters region_converters() { return {{"MaxRoiPool", 1, pool_regions}, {"RoiAlign", 10, align_regions}}; }

}  // namespace ferrule::import::onnx
