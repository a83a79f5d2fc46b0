// Composites that rearrange elements, with numpy's conventions.

#include "ops/arrange.h"
#include "ops/core/layout.h"

namespace ferrule::ops {
namespace {

constexpr size_t most_parts = 1 << 16;

struct AtAxes {
  std::optional<Ints> axis;
  static void fields(auto&& f) { f("axis", &AtAxes::axis); }
};

struct AtAxis {
  int64_t axis = 0;
  static void fields(auto&& f) { f("axis", &AtAxis::axis); }
};

/// Removes axes of size 1: those named, or else all.
struct Squeeze : AtAxes {
  static constexpr const char* name = "squeeze";
  Value formula(const Values& x) const { return squeeze(x[0], axis); }
};
FERRULE_COMPOSITE(Squeeze, 1, 1);

/// Adds axes of size 1, at these positions of the result.
struct ExpandDims {
  static constexpr const char* name = "expand_dims";
  Ints axis;
  static void fields(auto&& f) { f("axis", &ExpandDims::axis); }

  Value formula(const Values& x) const {
    Ints added = resolve_axes(axis, x[0].rank() + std::ssize(axis));
    std::ranges::sort(added);
    return std::accumulate(added.begin(), added.end(), x[0], insert_axis);
  }
};
FERRULE_COMPOSITE(ExpandDims, 1, 1);

/// Reverses the axes that are named, or else all.
struct Flip : AtAxes {
  static constexpr const char* name = "flip";

  Value formula(const Values& x) const {
    Ints axes = axis ? resolve_axes(*axis, x[0].rank()) : iota(0, x[0].rank());
    return std::accumulate(axes.begin(), axes.end(), x[0], reverse);
  }
};
FERRULE_COMPOSITE(Flip, 1, 1);

/// Like `concat`, for any number of operands.
struct Concatenate : AtAxis {
  static constexpr const char* name = "concatenate";
  Value formula(const Values& x) const { return concatenate(x, resolve_axis(axis, x[0].rank())); }
};
FERRULE_COMPOSITE(Concatenate, 1, most_parts);

struct Stack {
  static constexpr const char* name = "stack";
  int64_t at = 0;  ///< The new axis, as a position of the result.
  static void fields(auto&& f) { f("at", &Stack::at); }

  Value formula(const Values& x) const { return stack(x, resolve_axis(at, x[0].rank() + 1)); }
};
FERRULE_COMPOSITE(Stack, 1, most_parts);

/// A tuple of the pieces between the positions `at`.
struct Split {
  static constexpr const char* name = "split";
  Exprs at;
  int64_t axis = 0;
  static void fields(auto&& f) {
    f("at", &Split::at);
    f("axis", &Split::axis);
  }

  Values formula(const Values& x) const {
    const Expr& size = x[0].dim(resolve_axis(axis, x[0].rank()));
    Exprs bounds = concat(concat({0}, at), {INT64_MAX});
    return map(iota(0, std::ssize(at) + 1), [&](int64_t i) {
      Span piece = span_of(bounds[i], bounds[i + 1], 1, size);
      return slice_axis(x[0], axis, piece.start, piece.count);
    });
  }
};
FERRULE_COMPOSITE(Split, 1, 1);

/// Python's `start:end:step` along each of `axes`.
struct StridedSlice {
  static constexpr const char* name = "strided_slice";
  Exprs starts, ends;
  Ints steps, axes;
  static void fields(auto&& f) {
    f("starts", &StridedSlice::starts);
    f("ends", &StridedSlice::ends);
    f("steps", &StridedSlice::steps);
    f("axes", &StridedSlice::axes);
  }

  Value formula(const Values& x) const {
    if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size())
      throw Error(ErrorKind::Value, "starts, ends, steps and axes differ in length");
    Slice slice = Slice::whole(x[0].shape());
    for (size_t i = 0; int64_t axis : resolve_axes(axes, x[0].rank())) {
      Span span = span_of(starts[i], ends[i], steps[i], x[0].dim(axis));
      slice.starts[axis] = span.start;
      slice.sizes[axis] = span.count;
      slice.steps[axis] = span.step;
      ++i;
    }
    return call(slice, x);
  }
};
FERRULE_COMPOSITE(StridedSlice, 1, 1);

struct Tile {
  static constexpr const char* name = "tile";
  Exprs repeats;
  static void fields(auto&& f) { f("repeats", &Tile::repeats); }

  Value formula(const Values& operands) const {
    Value x = with_rank(operands[0], std::ssize(repeats));
    return tile(x, concat(Exprs(x.rank() - repeats.size(), 1), repeats));
  }
};
FERRULE_COMPOSITE(Tile, 1, 1);

/// Each element along `axis`, `count` times over.
struct Repeat {
  static constexpr const char* name = "repeat";
  int64_t count = 1, axis = 0;
  static void fields(auto&& f) {
    f("count", &Repeat::count);
    f("axis", &Repeat::axis);
  }

  Value formula(const Values& x) const {
    Value spread = insert_axis(x[0], resolve_axis(axis, x[0].rank()) + 1);
    return merge_axes(broadcast(spread, with_entry(spread.shape(), axis + 1, count)), axis, axis + 2);
  }
};
FERRULE_COMPOSITE(Repeat, 1, 1);

/// Puts `step - 1` zeros between the elements along each axis.
struct Dilate {
  static constexpr const char* name = "dilate";
  Ints steps;
  static void fields(auto&& f) { f("steps", &Dilate::steps); }

  Value formula(const Values& operands) const {
    Value x = operands[0];
    if (std::ssize(steps) != x.rank() || std::ranges::any_of(steps, [](int64_t step) { return step < 1; }))
      throw Error(ErrorKind::Value, "each of the {} axes needs a positive step, not {}", x.rank(),
                  bracketed(steps));
    for (int64_t axis = 0; axis < x.rank(); ++axis) x = dilate(x, axis, steps[axis]);
    return x;
  }
};
FERRULE_COMPOSITE(Dilate, 1, 1);

/// Keeps one triangle of each matrix. Diagonal 0 is the main one, and positive ones lie above it.
struct Triangle {
  static constexpr const char* name = "triangle";
  bool upper = true;
  static void fields(auto&& f) { f("upper", &Triangle::upper); }

  Value formula(const Values& operands) const {
    Value x = require_axes(operands[0], 2);
    Value numbers = diagonal_numbers(x.builder(), x.dim(-2), x.dim(-1));
    Value diagonal = reshape(cast(DType::I64, require_integer(operands[1])), {});
    return where(upper ? diagonal <= numbers : numbers <= diagonal, x, x.scalar(0.0));
  }
};
FERRULE_COMPOSITE(Triangle, 2, 2);

/// The numbers from the first operand, the third apart, that come before the second.
struct Arange {
  static constexpr const char* name = "arange";
  static void fields(auto&& /*f*/) {}

  static Value formula(const Values& operands) {
    Values x = map(operands, [](const Value& operand) { return reshape(operand, {}); });
    ir::Builder& b = x[0].builder();
    DType wide = is_float(x[0].dtype()) ? DType::F64 : DType::I64;
    Value distance = cast(wide, x[1]) - cast(wide, x[0]), step = cast(wide, x[2]);
    Value count = is_float(wide) ? call("ceil", {distance / step}) : -call("floordiv", {-distance, step});
    // A step of 0 gives a negative count, which fails.
    count = where(equal(step, 0), count.scalar(-1.0), maximum(count, 0));
    return progression(x[0], x[2], b.read_sizes(cast(DType::I64, count).atom())[0]);
  }
};
FERRULE_COMPOSITE(Arange, 3, 3);

}  // namespace
}  // namespace ferrule::ops
