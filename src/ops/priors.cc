#include <cmath>

#include "ops/compose.h"

namespace ferrule::ops {
namespace {

/// Anchor boxes for each position of a feature map [batch, channels, height, width], whose elements are not
/// read. The result is f32[1, boxes, 4]: left, top, right and bottom, as fractions of the picture. A position
/// has a box for each size, and then one of the first size for each ratio after the first.
struct MultiboxPrior {
  static constexpr const char* name = "multibox_prior";
  ir::Dims sizes = {1}, ratios = {1};
  ir::Dims steps = {
      -1, -1};  ///< Between centres, down and across. One that is not positive divides the picture evenly.
  ir::Dims offsets = {arith::real(DType::F64, 0.5),
                      arith::real(DType::F64, 0.5)};  ///< Of a centre, in steps.
  bool clip = false;
  static void fields(auto&& f) {
    f("sizes", &MultiboxPrior::sizes);
    f("ratios", &MultiboxPrior::ratios);
    f("steps", &MultiboxPrior::steps);
    f("offsets", &MultiboxPrior::offsets);
    f("clip", &MultiboxPrior::clip);
  }

  static std::vector<double> numbers(const ir::Dims& list, const char* role, size_t least,
                                     size_t most = SIZE_MAX) {
    if (list.size() < least || list.size() > most || !std::ranges::all_of(list, arith::is_const))
      throw Error(ErrorKind::Value, "{} must be {} {} numbers, not {}", role,
                  least == most ? "exactly" : "at least", least, bracketed(list));
    return map(list, [](const ir::Dim& number) { return as_real(number).value_or(0); });
  }

  ir::Exprs expand(ir::Builder& b, const ir::Exprs& operands) const {
    Value x(b, operands[0]);
    if (x.rank() != 4) throw Error(ErrorKind::Value, "the feature map needs 4 axes but has {}", x.rank());
    std::vector<double> scales = numbers(sizes, "sizes", 1), aspects = numbers(ratios, "ratios", 1),
                        strides = numbers(steps, "steps", 2, 2), shifts = numbers(offsets, "offsets", 2, 2);
    ir::Dims widths, heights;
    auto add_box = [&](double size, double ratio) {
      widths.push_back(arith::real(DType::F32, size * std::sqrt(ratio) / 2));
      heights.push_back(arith::real(DType::F32, size / std::sqrt(ratio) / 2));
    };
    for (double size : scales) add_box(size, 1);
    for (double ratio : sublist(aspects, 1, std::ssize(aspects))) add_box(scales[0], ratio);

    // The axes are row, column, box and coordinate.
    auto per_box = [&](const ir::Dims& halves) {
      return Value(b, b.values(DType::F32, {std::ssize(halves), 1}, halves));
    };
    auto centres = [&](int64_t axis) {
      Value at = cast(DType::F32, positions(b, x.dim(axis + 2), axis, 4)) + shifts[axis];
      return strides[axis] > 0 ? at * strides[axis] : at / at.scalar(x.dim(axis + 2));
    };
    Value down = centres(0), across = centres(1), height = per_box(heights);
    Value width = per_box(widths) * height.scalar(x.dim(2)) / height.scalar(x.dim(3));
    ir::Dims each = {x.dim(2), x.dim(3), std::ssize(widths), 1};
    Value boxes = concatenate(map(Values{across - width, down - height, across + width, down + height},
                                  [&](const Value& edge) { return broadcast(edge, each); }),
                              3);
    if (clip) boxes = minimum(maximum(boxes, 0), 1);
    return {reshape(boxes, {1, product(each), 4}).atom()};
  }
};
FERRULE_OP(MultiboxPrior, 1, 1);

}  // namespace
}  // namespace ferrule::ops
