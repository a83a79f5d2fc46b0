#include "import/gather.h"

#include "import/sizes.h"
#include "ops/arrange.h"
#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/order.h"

namespace ferrule::import {

Value spoiled_unless(const Value& valid, const Value& indices) {
  if (!is_integer(indices.dtype()))
    throw Error(ErrorKind::Type, "indices must be integers, not {}", indices.dtype());
  Value wide = cast(DType::I64, indices);
  return where(valid, wide, wide.scalar(0x1p62));
}

Value strict(const Value& indices) { return spoiled_unless(0 <= cast(DType::I64, indices), indices); }

Value within(const Value& numbers, const Dim& most) {
  return call(ops::Take{0}, {ops::positions(numbers.builder(), most + 1), strict(numbers)});
}

Value gather(const Value& x, const Value& indices, int64_t axis) {
  // One known index is a slice, which other passes see through.
  std::optional<Dims> known = indices.count() == 1 ? all_elements(indices) : std::nullopt;
  if (!known || !is_index((*known)[0]) || !is_true((*known)[0] >= 0) || is_false((*known)[0] < x.dim(axis)))
    return call(ops::Take{axis}, {x, strict(indices)});
  return reshape(pick(x, axis, (*known)[0]), concat(concat(sublist(x.shape(), 0, axis), indices.shape()),
                                                    sublist(x.shape(), axis + 1, x.rank())));
}

Value scatter_rows(const std::string& combine, const Value& x, const Value& rows, const Value& updates) {
  return call(ops::ScatterNd{combine}, {x, insert_axis(strict(rows), rows.rank()), updates});
}

Value reverse_prefixes(const Value& x, const Value& lengths, int64_t axis) {
  Value steps = ops::positions(x.builder(), x.dim(axis), axis, x.rank()), ends = strict(lengths);
  return call(ops::TakeAlong{axis}, {x, broadcast(where(steps < ends, ends - 1 - steps, steps), x.shape())});
}

Value order_key(const Value& x) {
  DType whole = is_half(x.dtype()) ? DType::I16 : x.dtype() == DType::F32 ? DType::I32 : DType::I64;
  Value bits = call(ops::Bitcast{{whole}}, {abs(x)});
  return where(is_nan(x), bits.scalar(arith::identity_of(arith::Op::Max, whole)), where(x < 0, -bits, bits));
}

Value position_among(const Value& keys, const Value& x) {
  if (is_float(keys.dtype())) return position_among(order_key(keys), order_key(x));
  Value count = {x.builder(), x.builder().scalar(keys.dim(0))};
  if (keys.dim(0) == 0) return broadcast(count, x.shape());
  Value order = call(ops::Argsort{}, {keys}), sorted = call(ops::Take{0}, {keys, order});
  Value last = maximum(call(ops::Bisect{/*right=*/true}, {sorted, x}) - 1, 0);
  return where(equal(call(ops::Take{0}, {sorted, last}), x), call(ops::Take{0}, {order, last}), count);
}

Value look_up(const Value& keys, const Value& values, const Value& x, const Value& absent) {
  x.builder().require(eq(keys.dim(0), values.dim(0)), "a table must have as many values as keys");
  Value places = position_among(keys, x), is_found = places < places.scalar(keys.dim(0));
  return where(reshape(is_found, concat(x.shape(), Dims(values.rank() - 1, 1))),
               call(ops::Take{0}, {pad_axis(values, 0, 0, 1), places}), absent);
}

Value true_positions(const Value& mask) { return drop_axes(nonzero(mask), {1}); }

}  // namespace ferrule::import
