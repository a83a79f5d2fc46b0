#include "driver/compare.h"

#include <cmath>
#include <cstring>

namespace ferrule::driver {
namespace {

using runtime::Value;
using runtime::ValueKind;

Comparison unlike(std::string how) { return {false, HUGE_VAL, std::move(how)}; }

/// A few roundings of the type, or for wider ones what a deep network's reordered sums come to.
double default_tolerance(DType dtype) {
  return dtype == DType::BF16 ? 3e-2 : dtype == DType::F16 ? 5e-3 : 1e-4;
}

Comparison compare_tensors(const runtime::Tensor& got, const runtime::Tensor& want,
                           std::optional<double> tolerance) {
  long double error = 0, size = 0;  // The square of a double may not fit in one.
  int64_t count = want.count(), unequal = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (!is_float(want.dtype)) {
      unequal += std::memcmp(got.element(i), want.element(i), byte_size(want.dtype)) != 0 ? 1 : 0;
      continue;
    }
    long double x = read_float(got.dtype, got.element(i)), y = read_float(want.dtype, want.element(i));
    if (std::isfinite(x) && std::isfinite(y)) {
      error += (x - y) * (x - y);
      size += y * y;
    } else if (x != y && !(std::isnan(x) && std::isnan(y))) {
      ++unequal;
    }
  }
  if (unequal > 0) {
    return unlike(fmt::format("{} of {} elements differ{}", unequal, count,
                              is_float(want.dtype) ? " by a NaN or an infinity" : ""));
  }
  if (error == 0) return {};
  auto relative = static_cast<double>(std::sqrt(error / size));
  return {relative <= tolerance.value_or(default_tolerance(want.dtype)), relative,
          fmt::format("relative error {:.1e}", relative)};
}

bool has_items(const Value& value) {
  return contains(std::array{ValueKind::Tuple, ValueKind::Array, ValueKind::Data}, value.kind());
}

}  // namespace

Comparison compare(const Value& got, const Value& want, std::optional<double> tolerance) {
  Comparison worst;
  for (std::vector pending = {std::pair(&got, &want)}; !pending.empty();) {
    auto [ours, theirs] = pending.back();
    pending.pop_back();
    if (describe(*ours) != describe(*theirs))
      return unlike(fmt::format("{} in place of {}", describe(*ours), describe(*theirs)));
    if (theirs->is_tensor()) {
      Comparison one = compare_tensors(to_tensor(*ours), to_tensor(*theirs), tolerance);
      if (std::pair(!one.is_close, one.error) > std::pair(!worst.is_close, worst.error)) worst = one;
    }
    for (size_t i = 0; has_items(*theirs) && i < theirs->items().size(); ++i)
      pending.emplace_back(&ours->items()[i], &theirs->items()[i]);
  }
  return worst;
}

}  // namespace ferrule::driver
