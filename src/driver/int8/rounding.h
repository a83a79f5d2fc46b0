#pragma once

// Levels for a stage's input and for its weights.

#include "driver/int8/layers.h"
#include "driver/int8/statistics.h"

namespace ferrule::driver::int8 {

/// What is done to each channel of an input before it is rounded: `(x - shift) / scale`. The weights undo it.
/// So a channel with outliers, as transformers have, hands some of its range to them.
struct Smoothing {
  std::vector<float> shift, scale;
  /// What all the channels then lie within, with 0, and with room for inputs that are unlike the samples. A
  /// rare large value is often the very one that matters, so none is clipped to make the levels finer.
  Range range;

  /// The one with the least error, if the input and the weights both get 8 bits.
  static Smoothing choose(const Stage& stage, const Moments& input);
  /// For rows that are then rotated. It has no range, since each row gets its own.
  static Smoothing before_rotating(const Stage& stage, const Moments& input);

  float operator()(float x, size_t channel) const { return (x - shift[channel]) / scale[channel]; }
};

struct RoundedWeights {
  runtime::Tensor levels;     ///< i8 or i16.
  std::vector<float> scales;  ///< For each column, or each row of a table.
  /// For each column, what gives its results their earlier mean. It undoes the shift too.
  std::vector<float> bias;
  double noise = 0;      ///< The squared relative error that a column is expected to have, on average.
  double own_noise = 0;  ///< That of the weights themselves, once they are smoothed.
};

/// To levels from `-most` to `most`, for an input that is smoothed. Each column clips where that lessens its
/// error.
RoundedWeights round_weights(const Layer& layer, const Moments& input, const Smoothing& smoothing,
                             int64_t most);
/// The same, for an input that is smoothed and then goes through `kernels::RotateRows`. It gives no noise.
RoundedWeights round_rotated_weights(const Layer& layer, const Smoothing& smoothing, int64_t most);
RoundedWeights round_table(const Layer& lookup);

/// Hadamard's transform of each `block` of rows, in a matrix with so many `columns`.
void rotate(std::span<float> matrix, int64_t block, int64_t columns = 1);

/// The largest magnitude that a sum could have, if the smoothed input and each column reached just to 1.
double largest_sum(const Layer& layer, const Smoothing& smoothing);
/// The largest Euclidean length that a smoothed column would have, if each reached just to 1.
double longest_column(const Layer& layer, const Smoothing& smoothing);

}  // namespace ferrule::driver::int8
