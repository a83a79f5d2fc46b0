#pragma once

#include "import/node.h"

namespace ferrule::import {

/// Draws numbers that are new in each run. They have the source framework's distributions, but not its
/// values.
class RandomSource {
 public:
  /// With a seed, each model that is compiled or loaded draws the same series.
  RandomSource(ir::Builder& builder, std::optional<uint64_t> seed) : builder_(builder), seed_(seed) {}

  /// A u64 for each element.
  Value bits(const Dims& shape) const;
  /// In [0, 1), with no more bits than `dtype` holds exactly.
  Value uniform(DType dtype, const Dims& shape) const;
  Value normal(DType dtype, const Dims& shape) const;
  /// `count` classes for each row of a matrix of logits.
  Value classes(const Value& logits, const Dim& count) const;

 private:
  ir::Builder& builder_;
  std::optional<uint64_t> seed_;
};

}  // namespace ferrule::import
