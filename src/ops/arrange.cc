#include "ops/arrange.h"

#include "ops/core/layout.h"

namespace ferrule::ops {
namespace {

/// A slice's start or end, as a position within [lo, hi].
ir::Dim slice_bound(const ir::Dim& given, const ir::Dim& size, const ir::Dim& lo, const ir::Dim& hi) {
  // "To the end" is written as a huge number, which would overflow the arithmetic below.
  int64_t huge = std::max<int64_t>(as_int(size).value_or(0) + 1, INT32_MAX);
  if (is_const(given) && (given->value >= huge || given->value <= -huge)) return given->value > 0 ? hi : lo;
  return min(max(select(given < 0, given + size, given), lo), hi);
}

}  // namespace

Value insert_axis(const Value& x, int64_t axis) {
  ir::Dims shape = x.shape();
  shape.insert(shape.begin() + resolve_axis(axis, x.rank() + 1), 1);
  return reshape(x, shape);
}

Value move_axis(const Value& x, int64_t from, int64_t to) {
  Ints order = iota(0, x.rank());
  from = resolve_axis(from, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + resolve_axis(to, x.rank()), from);
  return transpose(x, order);
}

Value merge_axes(const Value& x, int64_t begin, int64_t end) {
  require_axes(x, end);
  const ir::Dims& shape = x.shape();
  FERRULE_ASSERT(0 <= begin && begin <= end);
  return reshape(x, concat(concat(sublist(shape, 0, begin), {product(sublist(shape, begin, end))}),
                           sublist(shape, end, x.rank())));
}

Value squeeze(const Value& x, const std::optional<Ints>& axes) {
  Ints dropped = resolve_axes(axes.value_or(Ints()), x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const ir::Dim& size = x.dim(axis);
    if (!axes && size == 1) dropped.push_back(axis);
    if (contains(dropped, axis)) {
      x.builder().require(eq(size, 1), fmt::format("Squeeze: axis {} has size {}, not 1", axis, size));
    } else if (!axes) {
      x.builder().require(
          !eq(size, 1),
          fmt::format("Squeeze: without axes, the result's rank would change when {} is 1; fix that size",
                      size));
    }
  }
  return drop_axes(x, dropped);
}

ir::Dims complete_shape(ir::Dims shape, const ir::Dim& count) {
  if (std::ranges::count(shape, -1) > 1)
    throw Error(ErrorKind::Value, "the shape {} has more than one -1", bracketed(shape));
  if (auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    if (product(shape) == 0)
      throw Error(ErrorKind::Value, "the -1 in a shape with no elements could be any size");
    *open = count / product(shape);
  }
  return shape;
}

Value stack(const Values& parts, int64_t axis) {
  return concatenate(map(parts,
                         [&](const Value& part) {
                           if (part.rank() == parts[0].rank()) return insert_axis(part, axis);
                           throw Error(ErrorKind::Value, "cannot stack tensors of shapes {} and {}",
                                       bracketed(parts[0].shape()), bracketed(part.shape()));
                         }),
                     axis);
}

Values cut(const Value& x, int64_t axis, const ir::Dims& sizes) {
  ir::Dim start = 0;
  Values pieces = map(sizes, [&](const ir::Dim& size) {
    return slice_axis(x, axis, std::exchange(start, start + size), size);
  });
  x.builder().require(eq(start, x.dim(axis)),
                      fmt::format("the pieces add up to {}, but the axis has size {}", start, x.dim(axis)));
  return pieces;
}

Value tile(const Value& x, const ir::Dims& repeats) {
  if (std::ssize(repeats) != x.rank())
    throw Error(ErrorKind::Value, "{} repeats were given for {} axes", repeats.size(), x.rank());
  ir::Dims spread, tiled, merged;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) {
      spread.emplace_back(1);
      tiled.push_back(repeats[axis]);
    }
    spread.push_back(x.dim(axis));
    tiled.push_back(x.dim(axis));
    merged.push_back(repeats[axis] * x.dim(axis));
  }
  return reshape(broadcast(reshape(x, spread), tiled), merged);
}

Value reverse(const Value& x, int64_t axis) { return slice_axis(x, axis, x.dim(axis) - 1, x.dim(axis), -1); }

Span span_of(const ir::Dim& start, const ir::Dim& end, int64_t step, const ir::Dim& size) {
  if (step == 0) throw Error(ErrorKind::Value, "a step is 0");
  step = std::clamp<int64_t>(step, -(int64_t{1} << 40), int64_t{1} << 40);
  ir::Dim lo = step > 0 ? 0 : -1, hi = size + lo;
  ir::Dim from = slice_bound(start, size, lo, hi), to = slice_bound(end, size, lo, hi);
  return {from, max(ceil_div(step > 0 ? to - from : from - to, std::abs(step)), 0), step};
}

Value pick(const Value& x, int64_t axis, const ir::Dim& index) {
  const ir::Dim& size = x.dim(axis);
  x.builder().require(-size <= index && index < size,
                      fmt::format("index {} is out of range for an axis of size {}", index, size));
  return slice_axis(x, axis, select(index < 0, index + size, index), 1);
}

ir::Dim range_length(ir::Builder& builder, const ir::Dim& start, const ir::Dim& limit, const ir::Dim& delta) {
  builder.require(!eq(delta, 0), "Range: delta is 0");
  return max(is_float(start->dtype)
                 ? cast(DType::I64, apply(arith::Op::Ceil, {(limit - start) / delta}))
                 : select(delta > 0, ceil_div(limit - start, delta), ceil_div(start - limit, -delta)),
             0);
}

Value progression(const Value& start, const Value& delta, const ir::Dim& count) {
  Value steps = cast(accumulator_of(start.dtype()), positions(start.builder(), count));
  return cast(start.dtype(), steps * widened(delta) + widened(start));
}

Value diagonal_numbers(ir::Builder& builder, const ir::Dim& rows, const ir::Dim& columns) {
  return positions(builder, columns, 1, 2) - positions(builder, rows, 0, 2);
}

Value coordinates_along(const Value& indices, int64_t axis) {
  ir::Builder& b = indices.builder();
  Values coordinates = map(iota(0, indices.rank()), [&](int64_t i) {
    Value along = i == axis ? cast(DType::I64, indices) : Value(b, b.call(Iota{indices.shape(), i}, {}));
    return insert_axis(along, indices.rank());
  });
  return concatenate(coordinates, indices.rank());
}

Value clamped_indices(const Value& positions, const ir::Dim& size) {
  Value indices = cast(DType::I64, positions);
  return minimum(maximum(indices, 0), indices.scalar(size - 1));
}

}  // namespace ferrule::ops
