#include "driver/int8/statistics.h"

#include <functional>

namespace ferrule::driver::int8 {

void Moments::add(std::span<const float> rows, size_t half) {
  Ranges& ranges = halves_[half];
  for (; !rows.empty(); rows = rows.subspan(ranges.size()), ++rows_) {
    for (size_t c = 0; c < ranges.size(); ++c) {
      sums_[c] += rows[c];
      squares_[c] += static_cast<double>(rows[c]) * rows[c];
      ranges[c] = ranges[c] | Range{rows[c], rows[c]};
    }
  }
}

Ranges Moments::ranges() const {
  Ranges both(sums_.size());
  std::ranges::transform(halves_[0], halves_[1], both.begin(), std::bit_or());
  return both;
}

bool Moments::is_finite() const {
  // With room to square them in f32.
  return std::ranges::all_of(squares_, [](double total) { return total < 1e30; });
}

float Moments::variance(int64_t channel) const {
  auto count = static_cast<double>(rows_);
  return static_cast<float>(std::max(squares_[channel] / count - std::pow(sums_[channel] / count, 2), 0.0));
}

Grid Grid::over(const Range& range, int64_t count) {
  auto steps = static_cast<float>(count - 1);
  float step = (range.high - range.low) / steps;
  if (!std::isnormal(step)) return {1, 0, steps};
  float lowest = nearest(range.low / step);
  return {step, lowest, lowest + steps};
}

}  // namespace ferrule::driver::int8
