#include "passes/integer_range.h"

#include <cmath>
#include <utility>

#include "ops/core/elementwise.h"
#include "ops/core/layout.h"

namespace ferrule::passes {
namespace {

using arith::Interval;
using Range = std::optional<Interval>;

/// The whole numbers that a dtype holds without a gap, as far as they matter here.
Interval whole_numbers_of(DType dtype) {
  if (dtype == DType::Bool) return {0, 1};
  if (is_float(dtype)) return is_half(dtype) ? Interval{-256, 256} : Interval{-(1 << 24), 1 << 24};
  int64_t count = int64_t{1} << std::min(8 * byte_size(dtype), 40);
  return is_signed(dtype) ? Interval{-count / 2, count / 2 - 1} : Interval{0, count - 1};
}

template <class Element>
Interval extremes_of(const runtime::Tensor& tensor) {
  auto [least, most] =
      std::ranges::minmax(std::span(static_cast<const Element*>(tensor.data), tensor.count()));
  return {least, most};
}

Range range_of_constant(const runtime::Tensor& tensor) {
  if (tensor.count() == 0) return Interval{0, 0};
  if (tensor.dtype == DType::U8) return extremes_of<uint8_t>(tensor);
  if (tensor.dtype == DType::I8) return extremes_of<int8_t>(tensor);
  if (tensor.dtype == DType::I16) return extremes_of<int16_t>(tensor);
  Interval range{INT64_MAX, INT64_MIN};
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    double value = is_float(tensor.dtype)
                       ? read_float(tensor.dtype, tensor.element(i))
                       : static_cast<double>(read_integer(tensor.dtype, tensor.element(i)));
    if (value != std::floor(value) || std::abs(value) > 0x1p32) return std::nullopt;
    range = {std::min(range.lo, static_cast<int64_t>(value)),
             std::max(range.hi, static_cast<int64_t>(value))};
  }
  return range;
}

Range range_within(const ops::Value& x, int reach);

/// Before the result wraps or rounds to its dtype.
Range exact_range(const ops::Value& x, int reach) {
  if (const auto* constant = x.atom().as<ir::Constant>()) return range_of_constant(constant->value);
  ops::Definition made(x);
  if (made.operands.empty() || reach == 0) return std::nullopt;
  if (std::optional<Rounding> rounding = as_rounding(x))
    return Interval{static_cast<int64_t>(rounding->lowest), static_cast<int64_t>(rounding->highest)};
  auto operand = [&](size_t i) { return range_within(made[i], reach - 1); };
  if (made.as<ops::Cast>() || made.as<ops::Declare>() || made.as<ops::Reshape>() ||
      made.as<ops::Transpose>() || made.as<ops::Slice>() || made.as<ops::Broadcast>())
    return operand(0);
  if (made.as<ops::Concat>() || made.is("where")) {
    size_t first = made.is("where") ? 1 : 0;
    Range all = operand(first);
    for (size_t i = first + 1; all && i < made.operands.size(); ++i) {
      Range part = operand(i);
      all = part ? Range({std::min(all->lo, part->lo), std::max(all->hi, part->hi)}) : std::nullopt;
    }
    return all;
  }
  bool is_arithmetic = made.is("add") || made.is("sub") || made.is("shr") || made.is("floordiv");
  if (!is_arithmetic && !made.is("and") && !made.is("floormod")) return std::nullopt;
  Range b = operand(1);
  if (!b) return std::nullopt;
  if (made.is("and")) return b->lo >= 0 ? Range({0, b->hi}) : std::nullopt;
  if (made.is("floormod")) return b->lo > 0 ? Range({0, b->hi - 1}) : std::nullopt;
  Range a = operand(0);
  if (!a) return std::nullopt;
  if (made.is("add")) return Interval{a->lo + b->lo, a->hi + b->hi};
  if (made.is("sub")) return Interval{a->lo - b->hi, a->hi - b->lo};
  if (made.is("floordiv")) return a->lo >= 0 && b->lo > 0 ? Range({0, a->hi / b->lo}) : std::nullopt;
  if (b->lo < 0 || b->hi > 62) return std::nullopt;
  return Interval{std::min<int64_t>(a->lo >> b->lo, 0), std::max<int64_t>(a->hi >> b->lo, 0)};
}

Range range_within(const ops::Value& x, int reach) {
  Interval all = whole_numbers_of(x.dtype());
  if (Range range = exact_range(x, reach); lies_within(range, all.lo, all.hi)) return range;
  return is_float(x.dtype()) || byte_size(x.dtype()) > 4 ? std::nullopt : Range(all);
}

bool is_small_whole(const std::optional<double>& x) {
  return x && *x == std::floor(*x) && std::abs(*x) <= 0x1p24;
}

/// For each place along `axis`, the totals of the negative and of the positive elements there.
template <class Element>
std::vector<Interval> totals_along(const runtime::Tensor& tensor, int64_t axis) {
  std::vector<Interval> totals(tensor.shape[axis], {0, 0});
  int64_t run = product(ir::to_dims(sublist(tensor.shape, axis + 1, std::ssize(tensor.shape))))->value;
  const auto *next = static_cast<const Element*>(tensor.data), *end = next + tensor.count();
  while (next != end) {
    for (Interval& total : totals) {
      for (Element element : std::span(std::exchange(next, next + run), run)) {
        total.lo += std::min<Element>(element, 0);
        total.hi += std::max<Element>(element, 0);
      }
    }
  }
  return totals;
}

/// Empty unless the weights are signed constants, perhaps widened or transposed.
std::vector<Interval> column_totals(ops::Value weights) {
  int64_t axis = weights.rank() - 1;
  for (ops::Definition made(weights); made.call != nullptr; made = ops::Definition(weights = made[0])) {
    std::optional<ops::Transpose> moved = made.as<ops::Transpose>();
    bool is_widened = made.as<ops::Cast>() && made[0].dtype() == DType::I8 && weights.dtype() == DType::I16;
    if (!moved && !is_widened) return {};
    if (moved) axis = moved->order[axis];
  }
  const auto* constant = weights.atom().as<ir::Constant>();
  if (constant != nullptr && weights.dtype() == DType::I8) return totals_along<int8_t>(constant->value, axis);
  if (constant != nullptr && weights.dtype() == DType::I16)
    return totals_along<int16_t>(constant->value, axis);
  return {};
}

}  // namespace

std::optional<Rounding> as_rounding(const ops::Value& x) {
  ops::Definition capped(x);
  if (!capped.is("minimum")) return std::nullopt;
  ops::Definition raised(capped[0]);
  if (!raised.is("maximum")) return std::nullopt;
  ops::Definition moved(raised[0]);
  ops::Value whole = moved.is("add") ? moved[0] : raised[0];
  std::optional<double> zero = moved.is("add") ? as_number(moved[1]) : 0.0, lowest = as_number(raised[1]),
                        highest = as_number(capped[1]);
  if (!ops::Definition(whole).is("round") || whole.shape() != x.shape() || !is_small_whole(zero) ||
      !is_small_whole(lowest) || !is_small_whole(highest) || lowest > highest)
    return std::nullopt;
  return Rounding{whole, *zero, *lowest, *highest};
}

int64_t largest_sum(const ops::Value& weights, const Ints& summed_axes, Interval factors) {
  std::vector<Interval> totals = column_totals(weights);
  if (totals.empty()) {
    std::optional<int64_t> terms = as_int(product(permuted(weights.shape(), summed_axes)));
    Range range = integer_range(weights);
    if (!terms || !range || *terms > INT32_MAX) return INT64_MAX;
    return *terms * std::max(-range->lo, range->hi) * std::max(-factors.lo, factors.hi);
  }
  int64_t low = std::min<int64_t>(factors.lo, 0), high = std::max<int64_t>(factors.hi, 0), most = 0;
  for (const Interval& total : totals)
    most = std::max({most, total.hi * high + total.lo * low, -total.lo * high - total.hi * low});
  return most;
}

std::optional<Interval> integer_range(const ops::Value& x) { return range_within(x, /*reach=*/12); }

}  // namespace ferrule::passes
