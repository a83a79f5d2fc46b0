#pragma once

// What the samples show of the tensor that a stage reads.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

namespace ferrule::driver::int8 {

/// Any f32 below 2^22, as the nearest whole number. Unlike `std::rint`, it is inline on every CPU.
inline float nearest(float x) { return x + 0x1.8p23F - 0x1.8p23F; }

/// It is empty until it has met a number.
struct Range {
  float low = HUGE_VALF, high = -HUGE_VALF;

  Range operator|(const Range& other) const { return {std::min(low, other.low), std::max(high, other.high)}; }
  Range operator*(float factor) const { return {low * factor, high * factor}; }
};

/// For each channel, which is the last axis.
using Ranges = std::vector<Range>;

class Moments {
 public:
  explicit Moments(int64_t channels)
      : sums_(channels), squares_(channels), halves_{Ranges(channels), Ranges(channels)} {}

  /// `half` is 0 for the earlier samples, and 1 for the later.
  void add(std::span<const float> rows, size_t half);

  int64_t rows() const { return rows_; }
  bool is_finite() const;
  float mean(int64_t channel) const {
    return static_cast<float>(sums_[channel] / static_cast<double>(rows_));
  }
  float variance(int64_t channel) const;
  Ranges ranges() const;
  /// How far one of these goes beyond the other tells how far new inputs may go beyond both.
  const Ranges& ranges_in_half(size_t half) const { return halves_[half]; }

 private:
  int64_t rows_ = 0;
  std::vector<double> sums_, squares_;
  std::array<Ranges, 2> halves_;
};

/// Evenly spaced numbers: `step` times each level from `lowest` to `highest`, among which is 0.
struct Grid {
  float step = 1, lowest = 0, highest = 0;

  /// With at most `count` levels, which just reach over a range that holds 0.
  static Grid over(const Range& range, int64_t count);
  float level_of(float x) const { return nearest(std::clamp(x / step, lowest, highest)); }
};

}  // namespace ferrule::driver::int8
