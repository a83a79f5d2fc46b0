#pragma once

// The norms. Each computes in f32 at least, and leaves its learnt scale and bias to ordinary arithmetic,
// unless they merge with its own.

#include "ops/compose.h"

namespace ferrule::ops {

/// They keep the axes, and are never narrower than f32. The variance divides by the number of elements.
struct Moments {
  Value mean, variance;

  /// What a norm multiplies by.
  Value inverse_deviation(double epsilon) const { return 1 / sqrt(variance + epsilon); }
};

/// What layer, instance and RMS norms share: it subtracts the mean over `axis`, and divides by the deviation.
struct Standardize {
  static constexpr const char* name = "standardize";
  Ints axis;
  double epsilon = 1e-5;
  bool centres = true;  ///< If not, the mean is taken to be 0, and so it divides by the root mean square.
  static void fields(auto&& f) {
    f("axis", &Standardize::axis);
    f("epsilon", &Standardize::epsilon);
    f("centres", &Standardize::centres);
  }

  Moments moments(const Value& x) const;
  Value formula(const Values& operands) const;
};

/// Standardises [batch, channel, spatial axes...] over the spatial axes and each group of channels.
struct GroupNorm {
  static constexpr const char* name = "nn.standardize_groups";
  ir::Dims groups;  ///< One entry.
  double epsilon = 1e-5;
  static void fields(auto&& f) {
    f("groups", &GroupNorm::groups);
    f("epsilon", &GroupNorm::epsilon);
  }

  Value formula(const Values& operands) const;
};

/// The operands are the data, and then a scale, a shift, a mean and a variance for each position of `axis`.
struct BatchNorm {
  static constexpr const char* name = "batch_norm";
  int64_t axis = -1;
  double epsilon = 1e-5;
  static void fields(auto&& f) {
    f("axis", &BatchNorm::axis);
    f("epsilon", &BatchNorm::epsilon);
  }

  Value formula(const Values& operands) const;
};

/// Divides channels-last data by `(bias + alpha * s) ^ beta`, where s sums the squares of `size` channels.
struct LocalResponseNorm {
  static constexpr const char* name = "lrn";
  int64_t size = 1;
  double bias = 1, alpha = 1, beta = 0.5;
  static void fields(auto&& f) {
    f("size", &LocalResponseNorm::size);
    f("bias", &LocalResponseNorm::bias);
    f("alpha", &LocalResponseNorm::alpha);
    f("beta", &LocalResponseNorm::beta);
  }

  Value formula(const Values& operands) const;
};

/// From [batch, group, 1] to [batch, channel, 1, ...], with each group's value for each of its channels.
Value for_each_channel(const Value& by_group, const ir::Dim& channels, int64_t rank);

}  // namespace ferrule::ops
