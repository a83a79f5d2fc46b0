#pragma once

// A weight is never stored wider than its source has it. Whatever rearranges it for a kernel is applied to
// the narrow numbers, and the kernel decodes them.

#include "ops/quant/decode.h"
#include "passes/rewrite.h"
#include "target/target.h"

namespace ferrule::passes {

/// A constant that is `(levels - zero) * scale + offset`. With no scale, the levels are just its numbers in a
/// narrower dtype.
struct StoredWeights {
  Value levels, scale, zero, offset;  ///< All of one rank.
  int64_t bits = 0;                   ///< Of a level, if it has fewer than its dtype.
  int64_t block = 0, block_axis = 0;
  Ints order;  ///< If given, decoding ends with this transpose.

  /// With `change` applied to all but the levels. Nothing if it gives nothing for one.
  std::optional<StoredWeights> with(Value new_levels, const std::function<Value(const Value&)>& change) const;

  StoredWeights transposed(const Ints& axes) const;

  /// Levels of 4 bits or fewer are packed along `word_axis`.
  Value decode(DType to, int64_t word_axis) const;
};

/// Whether the call is `quant.dequantize` of a constant that is worth keeping narrow.
bool dequantizes_weights(const Site& site, const Target& target);

/// If `x` is a large constant that comes from narrower ones by widening or dequantising, and perhaps by
/// rearranging after that.
std::optional<StoredWeights> as_stored(const Value& x, const Target& target);

/// As `kernels::pack_panels`, of the numbers as they are stored. `note` is given any that have no scale.
Value pack_as_stored(const Value& matrix, int64_t width, int64_t interleave, const Target& target,
                     const std::function<void(const Value&)>& note = nullptr);

/// The same weights. If they are a large constant, their last axis is stored before `first_of_depth`, so that
/// the terms of each sum follow one another.
Value with_depth_last(const Value& weights, int64_t first_of_depth, const Target& target);

/// Whether it is a cast from numbers of 16 bits or fewer to wider ones.
bool widens(const ir::OpCall& call);
/// Whether the call widens or decodes constants, and should be a part of each kernel that reads its result.
bool is_decoder(const ir::OpCall& call);

}  // namespace ferrule::passes
