#pragma once

// Attention for a few queries, as in decoding. The features fill the lanes, and the query heads that share a
// head of keys take each vector of it together, so the cache is read and widened once.

#include "kernels/attention_terms.h"
#include "target/target.h"

namespace ferrule::kernels {

/// With more than this, each query gets a lane.
inline constexpr int64_t few_queries = 4;

/// Attends with all the queries that see this head of keys.
void attend_with_few_queries(loop::Builder& b, const Group& group, const AttentionTerms& terms,
                             const Head& key_head, const Target& target);

}  // namespace ferrule::kernels
