#include "ops/fourier.h"

#include <cmath>
#include <numbers>

#include "ops/arrange.h"
#include "ops/formulas.h"

namespace ferrule::ops {
namespace {

/// `w ^ (row * column)`, where w is the first root of unity of this order.
Complex roots_of_unity(const Value& like, const ir::Dim& rows, const ir::Dim& columns, const ir::Dim& order,
                       bool is_inverse) {
  Value powers = positions(like.builder(), rows, 0, 2) * positions(like.builder(), columns, 1, 2);
  Value steps = cast(DType::F64, call("floormod", {powers, powers.scalar(order)}));
  Value angles = steps / steps.scalar(order) * (is_inverse ? 2 * std::numbers::pi : -2 * std::numbers::pi);
  return {cast(like.dtype(), call("cos", {angles})), cast(like.dtype(), call("sin", {angles}))};
}

template <class Multiply>
Complex complex_product(const Complex& x, const Complex& w, Multiply times) {
  if (!x.im) return {times(x.re, w.re), times(x.re, w.im)};
  return {times(x.re, w.re) - times(x.im, w.im), times(x.re, w.im) + times(x.im, w.re)};
}

template <class Change>
Complex on_both_parts(const Complex& x, Change change) {
  return {change(x.re), x.im ? change(x.im) : Value()};
}

/// The factor that is nearest the square root, or 1 where one matrix is better.
int64_t factor_to_split(const ir::Dim& length) {
  constexpr int64_t longest_whole = 512;
  int64_t size = as_int(length).value_or(0);
  if (size <= longest_whole) return 1;
  auto factor = static_cast<int64_t>(std::sqrt(size));
  while (size % factor != 0) --factor;
  return factor;
}

}  // namespace

Complex fourier_transform(const Complex& x, const ir::Dim& count, bool is_inverse) {
  if (is_half(x.re.dtype())) {  // A GPU would round the roots, and each stage's sums.
    return on_both_parts(fourier_transform(on_both_parts(x, widened), count, is_inverse),
                         [&](const Value& part) { return cast(x.re.dtype(), part); });
  }
  const ir::Dim& length = x.re.dim(-1);
  int64_t last = x.re.rank() - 1, first = factor_to_split(length);
  if (first == 1)
    return complex_product(x, roots_of_unity(x.re, length, count, length, is_inverse), multiply_matrices);

  ir::Dim second = length / first;
  ir::Dims grid = concat(sublist(x.re.shape(), 0, last), {first, second});
  auto turn = [&](const Value& part) { return swap_axes(part, last, last + 1); };
  Complex y = fourier_transform(
      on_both_parts(x, [&](const Value& part) { return turn(reshape(part, grid)); }), first, is_inverse);
  y = complex_product(y, roots_of_unity(x.re, second, first, length, is_inverse), std::multiplies());
  return on_both_parts(fourier_transform(on_both_parts(y, turn), second, is_inverse), [&](const Value& part) {
    return slice_axis(merge_axes(turn(part), last, last + 2), last, 0, count);
  });
}

}  // namespace ferrule::ops
