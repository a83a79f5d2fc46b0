#include "ops/fourier.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "ops/arrange.h"
#include "ops/formulas.h"

namespace ferrule::ops {
namespace {

constexpr int64_t longest_unsplit = 256, longest_prime = 1024;

/// From 0 up. A stored list lets all that is computed from it fold, however long it is.
Value counting(ir::Builder& builder, const ir::Dim& count) {
  if (!is_const(count)) return positions(builder, count);
  runtime::Tensor list = runtime::Tensor::empty(DType::I64, {count->value});
  std::iota(static_cast<int64_t*>(list.data), static_cast<int64_t*>(list.data) + count->value, 0);
  return {builder, ir::make_constant(std::move(list))};
}

/// `w ^ powers`, where w is the first root of unity of this order.
Complex roots_of_unity(DType dtype, const Value& powers, const ir::Dim& order, bool is_inverse) {
  Value steps = cast(DType::F64, call("floormod", {powers, powers.scalar(order)}));
  Value angles = steps / steps.scalar(order) * (is_inverse ? 2 * std::numbers::pi : -2 * std::numbers::pi);
  return {cast(dtype, call("cos", {angles})), cast(dtype, call("sin", {angles}))};
}

/// Each element is its row times its column.
Value times_table(ir::Builder& builder, const ir::Dim& rows, const ir::Dim& columns) {
  if (!is_const(rows * columns)) return positions(builder, rows, 0, 2) * positions(builder, columns, 1, 2);
  Value place = reshape(counting(builder, rows * columns), {rows, columns}), width = place.scalar(columns);
  return call("floordiv", {place, width}) * call("floormod", {place, width});
}

template <class Multiply = std::multiplies<>>
Complex complex_product(const Complex& x, const Complex& w, Multiply times = {}) {
  if (!x.im) return {times(x.re, w.re), times(x.re, w.im)};
  return {times(x.re, w.re) - times(x.im, w.im), times(x.re, w.im) + times(x.im, w.re)};
}

template <class Change>
Complex on_both_parts(const Complex& x, Change change) {
  return {change(x.re), x.im ? change(x.im) : Value()};
}

Complex by_matrix(const Complex& x, const ir::Dim& count, bool is_inverse) {
  Value powers = times_table(x.re.builder(), x.re.dim(-1), count);
  return complex_product(x, roots_of_unity(x.re.dtype(), powers, x.re.dim(-1), is_inverse),
                         multiply_matrices);
}

/// Cooley and Tukey's way, for a length of `first * second`.
Complex by_factors(const Complex& x, const ir::Dim& first, const ir::Dim& second, const ir::Dim& count,
                   bool is_inverse) {
  int64_t last = x.re.rank() - 1;
  ir::Dims grid = concat(sublist(x.re.shape(), 0, last), {first, second});
  auto stage = is_const(first) ? fourier_transform : by_matrix;
  auto turn = [&](const Value& part) { return swap_axes(part, last, last + 1); };
  Complex y = stage(on_both_parts(x, [&](const Value& part) { return turn(reshape(part, grid)); }), first,
                    is_inverse);
  Value powers = times_table(x.re.builder(), second, first);
  y = complex_product(y, roots_of_unity(x.re.dtype(), powers, first * second, is_inverse));
  return on_both_parts(stage(on_both_parts(y, turn), second, is_inverse), [&](const Value& part) {
    return slice_axis(merge_axes(turn(part), last, last + 2), last, 0, count);
  });
}

/// A power of two within a factor of 2 of the square root.
ir::Dim rough_root(const ir::Dim& n) {
  ir::Dim root = 2;
  for (int64_t side = 2; side <= 1 << 13; side *= 2) root = select(side * side < n, 2 * side, root);
  return root;
}

/// Bluestein's way, for any length. Since 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution between
/// two products with a chirp. That convolution is done by transforms of a length that does have factors.
Complex by_chirps(const Complex& x, const ir::Dim& count, bool is_inverse) {
  ir::Builder& builder = x.re.builder();
  int64_t last = x.re.rank() - 1;
  ir::Dim length = x.re.dim(last), span = max(2 * length - 1, 1), first = rough_root(span);
  ir::Dim second = ceil_div(span, first), padded = first * second;
  auto chirp = [&](const Value& k, bool inverts) {
    return roots_of_unity(x.re.dtype(), k * k, 2 * length, inverts);
  };

  Complex signal = on_both_parts(complex_product(x, chirp(counting(builder, length), is_inverse)),
                                 [&](const Value& part) { return pad_axis(part, last, 0, padded - length); });
  Value place = counting(builder, padded);
  Complex filter = on_both_parts(chirp(minimum(place, place.scalar(padded) - place), !is_inverse),
                                 [&](const Value& part) { return part / part.scalar(padded); });
  Complex spectrum = complex_product(by_factors(signal, first, second, padded, false),
                                     by_factors(filter, first, second, padded, false));
  Value terms = counting(builder, count);
  Complex y = complex_product(by_factors(spectrum, first, second, count, true), chirp(terms, is_inverse));
  // The first and the middle term of a real signal are real, and rounding must not give them a phase.
  if (!x.im) y.im = where(equal(terms, 0) | equal(terms * 2, terms.scalar(length)), y.im.scalar(0.0), y.im);
  return y;
}

}  // namespace

Complex fourier_transform(const Complex& x, const ir::Dim& count, bool is_inverse) {
  if (is_half(x.re.dtype())) {  // A GPU would round the roots, and each stage's sums.
    return on_both_parts(fourier_transform(on_both_parts(x, widened), count, is_inverse),
                         [&](const Value& part) { return cast(x.re.dtype(), part); });
  }
  const ir::Dim& length = x.re.dim(-1);
  if (int64_t size = as_int(length).value_or(0); size > longest_unsplit) {
    auto factor = static_cast<int64_t>(std::sqrt(size));
    while (size % factor != 0) --factor;
    if (factor > 1) return by_factors(x, factor, size / factor, count, is_inverse);
  }
  return is_true(length <= longest_prime) ? by_matrix(x, count, is_inverse) : by_chirps(x, count, is_inverse);
}

}  // namespace ferrule::ops
