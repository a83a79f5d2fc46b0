#pragma once

#include "ops/compose.h"

namespace ferrule::ops {

/// Rotary position embedding: turns pairs of features by angles, whose cosines and sines are the second and
/// third operands. Those have one element for each pair, and broadcast along the other axes. Features beyond
/// the pairs stay as they are.
struct Rotary {
  static constexpr const char* name = "nn.rotary";
  bool interleaved = false;  ///< The two of a pair are neighbours. Otherwise all the first ones come first.
  static void fields(auto&& f) { f("interleaved", &Rotary::interleaved); }

  Value formula(const Values& operands) const;
};

}  // namespace ferrule::ops
