#include "ops/nn/grid_sample.h"

#include "ops/arrange.h"
#include "ops/core/indexing.h"
#include "ops/nn/resize.h"

namespace ferrule::ops {
namespace {

/// Unlike a resize, each result has a place of its own, so the axes cannot be done one by one.
class GridSampler {
 public:
  GridSampler(const GridSample& op, const Value& image, Value grid) : op_(op) {
    DType common = grid.dtype() == image.dtype() ? grid.dtype() : accumulator_of(grid.dtype());
    grid = cast(common, grid);
    x_ = op.mode == "nearest" ? image : cast(common, image);
    for (int64_t axis = 0; axis < image.rank() - 2; ++axis) {
      Value unit = (slice_axis(grid, grid.rank() - 1, grid.dim(-1) - 1 - axis, 1) + 1) / 2;
      const ir::Dim& size = x_.dim(axis + 1);
      places_.push_back(op.aligns_corners ? unit * unit.scalar(size - 1) : unit * unit.scalar(size) - 0.5);
    }
  }

  Value sample() const {
    return interpolate(0, {}, {x_.builder(), x_.builder().scalar(arith::boolean(true))});
  }

 private:
  Value reflected(const Value& position, const ir::Dim& size) const {
    if (op_.padding != "reflection") return position;
    double margin = op_.aligns_corners ? 0 : 0.5;
    Value span = position.scalar(op_.aligns_corners ? max(size - 1, 1) : size);
    return span - call("abs", {call("rem", {call("abs", {position + margin}), span * 2}) - span}) - margin;
  }

  /// Sums over the taps from `axis` on. `pixel` counts through the axes before it.
  Value interpolate(int64_t axis, const Value& pixel, const Value& inside) const {
    if (axis == std::ssize(places_))
      return where(inside, call(GatherNd{1}, {merge_axes(x_, 1, axis + 1), pixel}), x_.scalar(0.0));
    const ir::Dim& size = x_.dim(axis + 1);
    auto at = [&](const Value& position) {
      Value fits = op_.padding == "zeros"
                       ? call("and", {inside, call("and", {0 <= position, position < position.scalar(size)})})
                       : inside;
      Value index = clamped_indices(position, size);
      return interpolate(axis + 1, pixel ? pixel * pixel.scalar(size) + index : index, fits);
    };
    const Value& place = places_[axis];
    if (op_.mode == "nearest") return at(call("round", {reflected(place, size)}));
    bool is_cubic = op_.mode == "cubic";
    Value sum;
    for (int64_t tap : is_cubic ? iota(-1, 3) : iota(0, 2)) {
      Value position = call("floor", {place}) + static_cast<double>(tap);
      Value term = at(reflected(position, size)) * tap_weight(is_cubic, -0.75, position - place);
      sum = sum ? sum + term : term;
    }
    return sum;
  }

  const GridSample& op_;
  Value x_;
  Values places_;
};

}  // namespace

Value GridSample::formula(const Values& operands) const {
  const Value &image = require_axes(operands[0], 3), &grid = require_float(operands[1]);
  if (grid.rank() != image.rank() || grid.dim(-1) != image.rank() - 2)
    throw Error(ErrorKind::Value, "the grid must have {} axes, and end in {} coordinates", image.rank(),
                image.rank() - 2);
  return cast(image.dtype(), GridSampler(*this, image, grid).sample());
}

FERRULE_COMPOSITE(GridSample, 2, 2);

}  // namespace ferrule::ops
