#pragma once

#include "kernels/attention_terms.h"
#include "kernels/generators.h"

namespace ferrule::kernels::gpu {

inline constexpr int most_few_queries = 4;

/// Whether the features are fixed, and few enough for a query and its result to stay in registers.
bool suits_attention(const ir::OpCall& layer);

/// For many queries in 16 bits. Each warp has some queries, and the block shares the keys and the values.
Variants attend_on_tensor_cores(const Group& group, const Target& target);

/// For any others. A team of threads has a query's features, and several teams divide its keys among them.
Variants attend_by_teams(const Group& group, const Target& target);

/// The queries that one block takes.
struct QueryBlock {
  Head head;
  Expr first;

  static void for_each(loop::Builder& b, const AttentionTerms& terms, int queries, int threads,
                       const std::function<void(const QueryBlock&)>& body);

  /// The first key that any of its threads' queries sees, and the end of the last.
  std::pair<Expr, Expr> keys_seen(loop::Builder& b, const AttentionTerms& terms, const Exprs& queries) const;
};

}  // namespace ferrule::kernels::gpu
