#pragma once

#include "ops/compose.h"

namespace ferrule::ops {

/// `x @ weights.T`, plus a bias if there is a third operand. The weights are [outputs, inputs], and keep
/// their dtype. It is written out at once, since `matmul` is what generators take and nothing is lost in it.
struct Linear {
  static constexpr const char* name = "nn.linear";
  static void fields(auto&& /*f*/) {}

  static Value formula(const Values& operands);
};

}  // namespace ferrule::ops
