#include "kernels/gpu/attention.h"

#include "arith/rewrite.h"
#include "kernels/gpu/runs.h"
#include "loop/passes.h"
#include "loop/team.h"

namespace ferrule::kernels::gpu {
namespace {

constexpr int attention_threads = 256, keys_at_once = 4;

/// A thread's share of some features: a run of them from each stretch that its team covers.
struct FeatureShare {
  int length;
  Exprs starts, are_real;

  FeatureShare(loop::Builder& b, loop::Team team, const Expr& features, DType stored)
      : length(run_length(features, stored)) {
    Expr runs = features / length;
    for (int64_t first = 0; first < runs->value; first += team.size) {
      starts.push_back(clamped(b, first + team.rank(b), runs) * length);
      are_real.push_back(first + team.rank(b) < runs);
    }
  }

  Exprs each(const std::function<Expr(const Expr& feature)>& element) const {
    return unrolled(std::ssize(starts) * length,
                    [&](int64_t i) { return element(starts[i / length] + i % length); });
  }
};

/// The threads are numbered by their place in a team, then by their query, and then by the *part* of the keys
/// that they take. So the teams of a warp read the same keys.
class TeamAttentionWriter {
 public:
  TeamAttentionWriter(loop::Builder& b, const AttentionTerms& terms, const QueryBlock& block, loop::Team team,
                      int queries)
      : b_(b),
        t_(terms),
        block_(block),
        team_(team),
        parts_{b.threads() / (team.size * queries), team.size * queries},
        number_(block.first + b.thread() / team.size % queries),
        query_(clamped(b, number_, terms.queries())),
        features_(b, team, terms.features(), terms.stored_dtypes()[1]),
        value_features_(b, team, terms.value_features(), terms.stored_dtypes()[2]) {}

  void attend() {
    elements_ = read(features_.each([&](const Expr& f) { return t_.query(block_.head, query_, f); }));
    begin_ = b_.let("begin", t_.begin(block_.head, query_));
    end_ = b_.let("end", t_.end(block_.head, query_));
    peak_ = b_.local("peak", t_.sink(block_.head, query_));
    total_ = b_.local("total", select(eq(parts_.rank(b_), 0), t_.first_total(peak_), t_.number(0)));
    sums_ = value_features_.each([&](const Expr&) { return b_.local("sum", t_.number(0)); });

    auto [begin, end] = block_.keys_seen(b_, t_, {query_});
    int stride = keys_at_once * parts_.size;
    Expr whole = max(end - begin, 0) / stride, first = begin + parts_.rank(b_);
    b_.loop("step", whole, [&](const Expr& step) {
      take(unrolled(keys_at_once,
                    [&](int64_t n) {
                      return b_.let_index("key", first + step * stride + n * parts_.size, t_.keys());
                    }),
           arith::boolean(true));
    });
    b_.loop("step", ceil_div(max(end - begin, 0) % stride, parts_.size), [&, end = end](const Expr& step) {
      Expr key = first + whole * stride + step * parts_.size;
      take({b_.let_index("key", min(key, end - 1), t_.keys())}, key < end);
    });
  }

  void finish(const Group& group) {
    Expr highest = b_.local("highest", peak_);
    all_reduce(b_, parts_, {highest}, larger_of_each);
    rescale(highest);
    all_reduce(b_, parts_, concat(sums_, {total_}), add_each);
    Expr factor = b_.let("factor", t_.normaliser(total_));
    int length = value_features_.length;
    store_runs(b_, group.out(), map(iota(0, std::ssize(value_features_.starts)), [&](int64_t n) {
                 return ResultRun{
                     eq(parts_.rank(b_), 0) && number_ < t_.queries() && value_features_.are_real[n],
                     map(
                         iota(0, length),
                         [&](int64_t i) {
                           return group.finished(
                               concat(block_.head.batch,
                                      {block_.head.number, query_, value_features_.starts[n] + i}),
                               cast(t_.stored_dtypes()[0], t_.normalised(sums_[n * length + i], factor)));
                         })};
               }));
  }

 private:
  Exprs read(const Exprs& elements) {
    return compute_together(b_, map(elements, [&](const Expr& e) { return cast(t_.dtype(), e); }));
  }

  /// This thread's part of it.
  Expr product_with(const Expr& key) {
    Exprs theirs = read(features_.each([&](const Expr& f) { return t_.key(block_.head, key, f); }));
    Expr sum = t_.number(0);
    for (size_t n = 0; n < features_.starts.size(); ++n) {
      Expr more = sum;
      for (size_t i = n * features_.length; i < (n + 1) * features_.length; ++i)
        more = fma(elements_[i], theirs[i], more);
      sum = select(features_.are_real[n], more, sum);
    }
    return b_.local("product", sum);
  }

  /// Makes `peak` the one that the weights are relative to, and gives what is taken from each score.
  Expr rescale(const Expr& peak) {
    Expr shift = b_.let("shift", t_.shift_for(peak)),
         factor = b_.let("factor", loop::softmax_weight(peak_ - shift));
    for (const Expr& running : concat(sums_, {total_})) b_.assign(running, running * factor);
    b_.assign(peak_, peak);
    return shift;
  }

  void take(const Exprs& keys, const Expr& is_real) {
    Exprs scores = map(keys, [&](const Expr& key) { return product_with(key); });
    auto values = map(keys, [&](const Expr& key) {
      return read(value_features_.each([&](const Expr& f) { return t_.value(block_.head, key, f); }));
    });
    all_reduce(b_, team_, scores, add_each);
    b_.when(is_real, [&] {
      Expr peak = b_.local("peak", peak_);
      for (size_t n = 0; n < keys.size(); ++n) {
        Expr is_seen = t_.has_span() ? begin_ <= keys[n] && keys[n] < end_ : arith::boolean(true);
        b_.assign(scores[n],
                  select(is_seen, t_.score(scores[n], block_.head, query_, keys[n]), t_.number(-HUGE_VAL)));
        b_.assign(peak, larger_of_each({peak}, {scores[n]})[0]);
      }
      Expr shift = rescale(peak);
      for (size_t n = 0; n < keys.size(); ++n) {
        Expr weight = b_.let("weight", loop::softmax_weight(scores[n] - shift));
        b_.assign(total_, total_ + weight);
        for (size_t i = 0; i < sums_.size(); ++i) b_.assign(sums_[i], fma(weight, values[n][i], sums_[i]));
      }
    });
  }

  loop::Builder& b_;
  const AttentionTerms& t_;
  const QueryBlock& block_;
  loop::Team team_, parts_;
  Expr number_, query_;  ///< They differ past the last query.
  FeatureShare features_, value_features_;
  Expr begin_, end_, peak_, total_;
  Exprs elements_, sums_;  ///< Of the query, and of its result.
};

}  // namespace

bool suits_attention(const ir::OpCall& layer) {
  constexpr int64_t most_features = 256;
  return std::ranges::all_of(std::span(layer.args).first(3), [](const ir::Expr& x) {
    return as_int(info_of(x).dim(-1)).value_or(INT64_MAX) <= most_features;
  });
}

void QueryBlock::for_each(loop::Builder& b, const AttentionTerms& terms, int queries, int threads,
                          const std::function<void(const QueryBlock&)>& body) {
  Exprs grid = concat(terms.batch(), {terms.heads(), ceil_div(terms.queries(), queries)});
  b.blocks(product(grid), threads, [&](const Expr& block) {
    Index at = unflatten(block, grid);
    at.back() =
        grid.back() - 1 - at.back();  // Under a causal mask the last take longest, so they start first.
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = b.let_index("i", at[axis], grid[axis]);
    body({{sublist(at, 0, std::ssize(at) - 2), at[at.size() - 2]}, at.back() * queries});
  });
}

std::pair<Expr, Expr> QueryBlock::keys_seen(loop::Builder& b, const AttentionTerms& terms,
                                            const Exprs& queries) const {
  if (!terms.has_span()) return {0, terms.keys()};
  Expr begin = terms.keys(), end = 0;
  for (const Expr& query : queries) {
    begin = min(begin, terms.begin(head, query));
    end = max(end, terms.end(head, query));
  }
  Exprs bounds = {b.local("begin", -cast(DType::I32, begin)), b.local("end", cast(DType::I32, end))};
  all_reduce(b, {b.threads()}, bounds, larger_of_each);
  Expr limit = min(terms.keys() + 1, INT32_MAX);
  return {b.let_index("begin", cast(DType::I64, -bounds[0]), limit),
          b.let_index("end", cast(DType::I64, bounds[1]), limit)};
}

Variants attend_by_teams(const Group& group, const Target& target) {
  AttentionTerms terms(group);
  auto variant = [&](const char* name, const Expr& serves, int features_each, int most_queries,
                     int threads) -> Variant {
    loop::Team team{power_of_two_for(
        ceil_div(std::max(terms.features()->value, terms.value_features()->value), features_each), 1,
        warp_size)};
    int queries = std::min(most_queries, threads / team.size);
    return {name, serves, [=, &group](loop::Builder& b) {
              QueryBlock::for_each(b, terms, queries, threads, [&](const QueryBlock& block) {
                TeamAttentionWriter writer(b, terms, block, team, queries);
                writer.attend();
                writer.finish(group);
              });
            }};
  };
  // A head of a long cache has a multiprocessor to itself, and more threads keep more loads under way.
  bool is_wide = target.device == "cuda" && byte_size(terms.dtype()) == 4 && !is_true(terms.keys() < 512);
  return {variant("few", !(most_few_queries < terms.queries()), 8, 1, attention_threads * (is_wide ? 2 : 1)),
          variant("many", arith::boolean(true), terms.dtype() == DType::F64 ? 8 : 16, 16, attention_threads)};
}

}  // namespace ferrule::kernels::gpu
