#pragma once

// Rearrangements with numpy's conventions, which source formats share.

#include "ops/compose.h"

namespace ferrule::ops {

/// Adds an axis of size 1.
Value insert_axis(const Value& x, int64_t axis);
Value move_axis(const Value& x, int64_t from, int64_t to);
/// Merges the axes in [begin, end) into one.
Value merge_axes(const Value& x, int64_t begin, int64_t end);
/// Removes `axes`, which must have size 1. Without them, removes all that do.
Value squeeze(const Value& x, const std::optional<Ints>& axes);
/// `shape` for `count` elements, with any -1 worked out.
ir::Dims complete_shape(ir::Dims shape, const ir::Dim& count);

/// Joins tensors of one shape along a new axis.
Value stack(const Values& parts, int64_t axis);
/// Pieces of these sizes, which must cover `axis`.
Values cut(const Value& x, int64_t axis, const ir::Dims& sizes);
Value tile(const Value& x, const ir::Dims& repeats);
Value reverse(const Value& x, int64_t axis);

/// What `start:end:step` selects from an axis of `size`. A negative bound counts from the end.
struct Span {
  ir::Dim start, count;
  int64_t step;
};
Span span_of(const ir::Dim& start, const ir::Dim& end, int64_t step, const ir::Dim& size);

/// The element at `index` of `axis`, which stays. A negative index counts from the end.
Value pick(const Value& x, int64_t axis, const ir::Dim& index);

/// How many numbers from `start`, `delta` apart, come before `limit`.
ir::Dim range_length(ir::Builder& builder, const ir::Dim& start, const ir::Dim& limit, const ir::Dim& delta);
/// `count` numbers from the scalar `start`, `delta` apart.
Value progression(const Value& start, const Value& delta, const ir::Dim& count);

/// Column number minus row number, for matrices of this size.
Value diagonal_numbers(ir::Builder& builder, const ir::Dim& rows, const ir::Dim& columns);

/// The coordinates that `take_along` would read with these indices, as `scatter_nd` takes them.
Value coordinates_along(const Value& indices, int64_t axis);

/// Whole-numbered `positions` as indices into an axis of `size`, moved inside it where they are not.
Value clamped_indices(const Value& positions, const ir::Dim& size);

}  // namespace ferrule::ops
