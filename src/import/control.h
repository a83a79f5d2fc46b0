#pragma once

// Writes branches and loops over items, and finds the types that their results can be given.

#include "import/item.h"

namespace ferrule::import {

using WriteBlock = std::function<Items()>;
using LoopTest = std::function<Value(const Items& state)>;
/// The index is an i64 scalar.
using NumberedStep = std::function<Items(const Value& index, const Items& state)>;

/// Says that no one type describes the values that meet after a branch, or around a loop.
struct Conflict : Error {
  using Error::Error;
};

/// A condition that is known while compiling writes only its branch, in place.
Items write_choice(const Value& condition, const WriteBlock& if_true, const WriteBlock& if_false);

/// Replaces `state` by `step` of it, for as long as `goes_on` gives true.
///
/// The loop is written several times over, and all but the last are thrown away. The first assumes that
/// nothing changes. Each later one assumes only what the last one has not disproved, until that holds: so
/// weights stay constants, and sizes stay fixed unless they vary. `step` follows `goes_on`, and may use what
/// that has computed.
Items write_loop(ir::Builder& builder, const Items& state, const LoopTest& goes_on,
                 const std::function<Items(const Items&)>& step);

/// Applies `step` for each index below the scalar `count`, unless `goes_on` is given and stops it sooner. A
/// fixed count of at most `most_unrolled` needs no loop.
Items write_counted_loop(const Value& count, int64_t most_unrolled, Items state, const NumberedStep& step,
                         const LoopTest& goes_on = nullptr);

/// The same for a step that gives some tensors after the new state. The result has a list for each of them,
/// after the last state.
Items write_collecting_loop(const Value& count, int64_t most_unrolled, Items state, const NumberedStep& step,
                            const LoopTest& goes_on = nullptr);

}  // namespace ferrule::import
