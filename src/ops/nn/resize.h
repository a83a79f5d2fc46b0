#pragma once

// Resizing works one axis at a time: each output position takes a weighted sum of a few input positions.
// The positions and weights are ordinary tensors, which fold when the sizes are fixed.

#include "ops/compose.h"

namespace ferrule::ops {

struct AxisChange {
  int64_t axis;
  ir::Dim size;   ///< The new one.
  ir::Dim scale;  ///< An f32. It need not be the ratio of the rounded sizes.
  Values crop;    ///< For `tf_crop_and_resize`, where the result starts and ends: f32 fractions of the axis.
};

/// The choices, and their names, are those of ONNX's Resize.
struct Resampling {
  std::string mode = "nearest", transform = "half_pixel", rounding = "round_prefer_floor";
  double cubic_a = -0.75;
  bool exclude_outside = false, antialias = false;
  double beyond_crop = 0;  ///< What a crop finds outside the input. The operator `resize` does not crop.
  static void fields(auto&& f) {
    f("mode", &Resampling::mode);
    f("transform", &Resampling::transform);
    f("rounding", &Resampling::rounding);
    f("cubic_a", &Resampling::cubic_a);
    f("exclude_outside", &Resampling::exclude_outside);
    f("antialias", &Resampling::antialias);
  }

  Value resize(const Value& input, const std::vector<AxisChange>& changes) const;
};

/// The weight of a sample at `distance`: a triangle, or Keys' cubic with parameter `a`.
Value tap_weight(bool is_cubic, double a, const Value& distance);

}  // namespace ferrule::ops
