#include "driver/compare.h"

#include <cfloat>
#include <cmath>

namespace ferrule::driver {
namespace {

using runtime::Value;

Comparison unlike(std::string how) { return {false, HUGE_VAL, std::move(how)}; }

/// A few roundings of the type, or for wider ones what a deep network's reordered sums come to.
double default_tolerance(DType dtype) {
  return dtype == DType::BF16 ? 3e-2 : dtype == DType::F16 ? 5e-3 : 1e-4;
}

long double element_of(const runtime::Tensor& tensor, int64_t i) {
  if (is_float(tensor.dtype)) return read_float(tensor.dtype, tensor.element(i));
  int64_t bits = read_integer(tensor.dtype, tensor.element(i));
  return is_signed(tensor.dtype) ? static_cast<long double>(bits) : static_cast<uint64_t>(bits);
}

Comparison compare_tensors(const runtime::Tensor& got, const runtime::Tensor& want,
                           std::optional<double> tolerance) {
  long double error = 0, size = 0;  // The square of a double may not fit in one.
  int64_t count = want.count(), unequal = 0, not_finite = 0;
  for (int64_t i = 0; i < count; ++i) {
    long double x = element_of(got, i), y = element_of(want, i);
    if (std::isfinite(x) && std::isfinite(y)) {
      error += (x - y) * (x - y);
      size += y * y;
      unequal += x != y ? 1 : 0;
    } else if (x != y && !(std::isnan(x) && std::isnan(y))) {
      ++not_finite;
    }
  }
  if (not_finite > 0)
    return unlike(fmt::format("{} of {} elements differ by a NaN or an infinity", not_finite, count));
  if (unequal == 0) return {};
  auto relative = static_cast<double>(std::sqrt(error / size));
  if (!is_float(want.dtype))
    return {false, std::min(relative, DBL_MAX), fmt::format("{} of {} elements differ", unequal, count)};
  return {relative <= tolerance.value_or(default_tolerance(want.dtype)), std::min(relative, DBL_MAX),
          fmt::format("relative error {:.1e}", relative)};
}

}  // namespace

bool Comparison::accounts_for(double later_error) const {
  // Past an error of 1, nothing is left of the right answer, and more tells nothing.
  return !is_close && error >= (std::isinf(later_error) ? later_error : std::min(later_error, 1.0) / 10);
}

Comparison compare(const Value& got, const Value& want, std::optional<double> tolerance) {
  Comparison worst;
  for (std::vector pending = {std::pair(&got, &want)}; !pending.empty();) {
    auto [ours, theirs] = pending.back();
    pending.pop_back();
    if (describe(*ours) != describe(*theirs))
      return unlike(fmt::format("{} in place of {}", describe(*ours), describe(*theirs)));
    if (theirs->is_tensor()) {
      Comparison one = compare_tensors(to_tensor(*ours), to_tensor(*theirs), tolerance);
      if (one.is_worse_than(worst)) worst = one;
    }
    for (size_t i = 0; has_items(*theirs) && i < theirs->items().size(); ++i)
      pending.emplace_back(&ours->items()[i], &theirs->items()[i]);
  }
  return worst;
}

}  // namespace ferrule::driver
