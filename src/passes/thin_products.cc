#include "passes/thin_products.h"

#include "arith/rewrite.h"
#include "kernels/cpu/few_rows.h"
#include "ops/arrange.h"
#include "ops/core/layout.h"

namespace ferrule::passes {
namespace {

bool is_weight(const Value& x) { return x.builder().is_constant(x.atom()); }

/// Whether each element of `b` is computed at run time and serves one product, so that packing cannot pay.
bool is_used_once(const Value& a, const Value& b) {
  ir::Dims batch = sublist(a.shape(), 0, a.rank() - 2);
  return a.dim(-2) == 1 && !is_weight(b) &&
         (product(batch) == 1 || batch == sublist(b.shape(), 0, b.rank() - 2));
}

/// Only a plain reduction can compute a matrix as it goes, as in widening it.
bool is_stored(const Value& x) {
  const ir::OpCall* source = ops::Definition(x).call;
  return x.dtype() == DType::F32 && (source == nullptr || source->op->fusion == ir::Fusion::Contraction);
}

/// With a few rows, packing a matrix that is computed at run time would cost more than the product. If its
/// columns lie in memory as rows, as a linear layer's do, each can meet all those rows while it is cached.
Value multiply_few_rows(const Value& a, const Value& b) {
  ops::Definition made(b);
  std::optional<ops::Transpose> turned = made.as<ops::Transpose>();
  ir::Dims outer = sublist(a.shape(), 0, a.rank() - 1);
  if (!turned || turned->order != Ints{1, 0} || is_weight(b) ||
      !is_true(product(outer) <= kernels::RowDots::most_rows))
    return {};
  Value rows = reshape(a, {product(outer), a.dim(-1)});
  constexpr int64_t long_row = 128;
  if (is_stored(made[0]) && is_const(rows.dim(0)) && is_true(long_row <= a.dim(-1)))
    return reshape(call(kernels::RowDots{}, {rows, made[0]}), concat(outer, {b.dim(1)}));
  Value terms = insert_axis(made[0], 1) * rows;
  return reshape(swap_axes(reduce("add", terms, {2}), 0, 1), concat(outer, {b.dim(1)}));
}

/// Otherwise the matrix goes by in bands, which the reduction's stages cut, and each meets all the rows while
/// it is cached.
Value weigh_rows_of_matrix(const Value& a, const Value& b) {
  ir::Dims outer = sublist(a.shape(), 0, a.rank() - 1);
  if (is_weight(b) || b.rank() != 2 || !is_true(product(outer) <= 4)) return {};
  Value columns = swap_axes(reshape(a, {product(outer), a.dim(-1)}), 0, 1);
  return reshape(reduce("add", insert_axis(columns, 2) * insert_axis(b, 1), {0}), concat(outer, {b.dim(1)}));
}

/// Rows that are long enough for the threads to share need no partial sums.
Value add_long_rows(const Value& a, const Value& b) {
  using kernels::RowSums;
  constexpr int64_t long_row = 1024;
  ir::Dims outer = sublist(a.shape(), 0, a.rank() - 1);
  if (is_weight(b) || b.rank() != 2 || !is_stored(b) ||
      as_int(product(outer)).value_or(INT64_MAX) > RowSums::most_rows ||
      !is_true(long_row <= b.dim(1) && b.dim(0) <= RowSums::most_depth))
    return {};
  return reshape(call(RowSums{}, {reshape(a, {product(outer), a.dim(-1)}), b}), concat(outer, {b.dim(1)}));
}

/// As when points or colours are transformed. It is arithmetic on whole arrays.
Value add_outer_products(const Value& a, const Value& b) {
  Value sum;
  for (int64_t k = 0; k < a.dim(-1)->value; ++k) {
    Value term = slice_axis(a, a.rank() - 1, k, 1) * slice_axis(b, b.rank() - 2, k, 1);
    sum = sum ? sum + term : term;
  }
  return sum;
}

/// If `a` is a channels-first image, whose pixels can run along the lanes as they lie.
Value weigh_planes(const Value& a, const Value& b) {
  ops::Definition made(a);
  std::optional<ops::Transpose> turned = made.as<ops::Transpose>();
  if (!turned || b.rank() != 2 ||
      ops::Transpose{inverse_permutation(turned->order)}.new_place_of_last_axis() != 1)
    return {};
  Value weights = reshape(swap_axes(b, 0, 1), concat({b.dim(1), b.dim(0)}, ir::Dims(a.rank() - 2, 1)));
  return channels_last(drop_axes(reduce("add", insert_axis(made[0], 1) * weights, {2}), {2}));
}

}  // namespace

Value multiply_by_reduction(const Value& a, const Value& b) {
  if (Value y = add_long_rows(a, b)) return y;
  if (is_used_once(a, b)) {
    Value terms = reshape(a, with_entry(with_entry(a.shape(), a.rank() - 2, a.dim(-1)), a.rank() - 1, 1)) * b;
    return reduce("add", terms, {terms.rank() - 2});
  }
  constexpr int64_t tiniest = 4, many_rows = 256;
  if (is_true(b.dim(-1) <= tiniest) && a.rank() > 2 &&
      estimate(product(sublist(a.shape(), 1, a.rank() - 1))) >= many_rows) {
    if (Value image = weigh_planes(a, b)) return image;
  }
  if (is_const(a.dim(-1)) && is_true(max(a.dim(-1), b.dim(-1)) <= tiniest) &&
      estimate(a.dim(-2)) >= many_rows)
    return add_outer_products(a, b);
  // Each column costs a sum across the lanes, which only a long row repays.
  constexpr int64_t few_columns = 4, depth_for_each = 32;
  if (is_true(b.dim(-1) <= few_columns && b.dim(-1) * depth_for_each <= estimate(a.dim(-1)))) {
    int64_t last = b.rank() - 1;
    Value terms = insert_axis(a, a.rank() - 1) * insert_axis(swap_axes(b, last - 1, last), last - 1);
    return drop_axes(reduce("add", terms, {terms.rank() - 1}), {terms.rank() - 1});
  }
  if (Value y = multiply_few_rows(a, b)) return y;
  return weigh_rows_of_matrix(a, b);
}

Value convolve_by_taps(const ops::Conv& conv, const Value& x, const Value& weights, const Target& target,
                       const Convolve& convolve) {
  constexpr int64_t most_taps = 16, fewest_channels = 8;
  int64_t axes = conv.axes(), first = axes;
  const ir::Dim& filters = weights.dim(-1);
  auto window_from = [&](int64_t axis) { return sublist(weights.shape(), axis, axes); };
  while (first > 0 && conv.strides[first - 1] == 1 &&
         as_int(product(window_from(first - 1))).value_or(INT64_MAX) <= most_taps)
    --first;
  int64_t taps = product(window_from(first))->value;
  if (conv.groups != 1 || taps < 2 ||
      !is_true(4 * filters <= target.lanes(x.dtype()) && fewest_channels <= weights.dim(-2)))
    return {};

  ops::Conv rest = conv;
  ir::Dims shape = with_entry(weights.shape(), axes + 1, taps * filters);
  for (int64_t axis = first; axis < axes; ++axis) {
    rest.before[axis] = rest.after[axis] = 0;
    shape[axis] = 1;
  }
  Value images = channels_first(convolve(rest, x, reshape(move_axis(weights, axes, first), shape))), sum;
  for (int64_t tap = 0; tap < taps; ++tap) {
    // Negative padding crops.
    ir::Dims before(x.rank(), 0), after = before, at = unflatten(tap, window_from(first));
    before[1] = -tap * filters;
    after[1] = (tap + 1 - taps) * filters;
    for (int64_t axis = first; axis < axes; ++axis) {
      before[axis + 2] = conv.before[axis] - at[axis - first] * conv.dilations[axis];
      after[axis + 2] = conv.after[axis] - (weights.dim(axis) - 1 - at[axis - first]) * conv.dilations[axis];
    }
    Value shifted = pad_with_zeros(images, before, after);
    sum = sum ? sum + shifted : shifted;
  }
  return channels_last(sum);
}

}  // namespace ferrule::passes
