#pragma once

// Writes branches and loops over items, and finds the types that their results can be given.

#include "import/tensorflow/item.h"

namespace ferrule::import::tensorflow {

using WriteBlock = std::function<Items()>;

/// A condition that is known while compiling writes only its branch, in place.
Items write_choice(const Value& condition, const WriteBlock& if_true, const WriteBlock& if_false);

/// Replaces `state` by `step` of it, for as long as `goes_on` gives true.
///
/// The loop is written several times over, and all but the last are thrown away. The first assumes that
/// nothing changes. Each later one assumes only what the last one has not disproved, until that holds: so
/// weights stay constants, and sizes stay fixed unless they vary. `step` follows `goes_on`, and may use what
/// that has computed.
Items write_loop(ir::Builder& builder, const Items& state, const std::function<Value(const Items&)>& goes_on,
                 const std::function<Items(const Items&)>& step);

/// Applies `step` for each i64 index below the scalar `count`. A fixed count of at most `most_unrolled` needs
/// no loop.
Items write_counted_loop(const Value& count, int64_t most_unrolled, Items state,
                         const std::function<Items(const Value& index, const Items&)>& step);

}  // namespace ferrule::import::tensorflow
