#pragma once

#include "ops/compose.h"

namespace ferrule::ops {

/// `softmax(scale * q @ k.T) @ v`, with everything that frameworks add to it.
///
/// The queries, keys and values are [batch..., head, position, feature]. The batch axes broadcast. With fewer
/// heads of keys or of values than of queries, each serves a group of consecutive query heads. A cache is
/// just longer keys and values, and a span that says how much of them is in use.
struct Attention {
  static constexpr const char* name = "nn.attention";
  std::optional<double> scale;  ///< By default, 1 / sqrt(features).
  double soft_cap = 0;          ///< If positive, tanh squeezes the scaled scores into (-soft_cap, soft_cap).
  std::optional<double> hidden_score;  ///< What a bool mask puts in place of a score. By default, -infinity.
  bool zero_if_unseen = false;         ///< A query whose scores are all -infinity gives zeros, and not NaN.
  bool zero_if_nan = false;            ///< So does one with a score that is NaN or +infinity.
  bool has_mask = false, has_span = false, has_sinks = false;
  bool mask_is_transposed = false;  ///< It ends in [key, query].
  static void fields(auto&& f) {
    f("scale", &Attention::scale);
    f("soft_cap", &Attention::soft_cap);
    f("hidden_score", &Attention::hidden_score);
    f("zero_if_unseen", &Attention::zero_if_unseen);
    f("zero_if_nan", &Attention::zero_if_nan);
    f("has_mask", &Attention::has_mask);
    f("has_span", &Attention::has_span);
    f("has_sinks", &Attention::has_sinks);
    f("mask_is_transposed", &Attention::mask_is_transposed);
  }

  /// In the order of a call. Those that may be missing broadcast against the scores.
  template <class Tensor>
  struct Operands {
    Tensor q, k, v;
    /// Bools that say which keys a query sees, or floats to add to the scores.
    std::optional<Tensor> mask;
    /// The span, as i64 with a last axis of 1: a query sees only the keys in [begin, end). That is how causal
    /// masks, windows and padding are given. What lies past the end of every span is never read.
    std::optional<Tensor> begin, end;
    /// The score of one more key, whose value is zero. Its last axis is 1 too.
    std::optional<Tensor> sinks;
  };

  template <class Tensor>
  Operands<Tensor> operands_from(const std::vector<Tensor>& list) const {
    size_t next = 3;
    auto take = [&](bool is_there) { return is_there ? std::optional(list[next++]) : std::nullopt; };
    return {list[0], list[1], list[2], take(has_mask), take(has_span), take(has_span), take(has_sinks)};
  }

  /// A call with these attributes, which sets the flags from the operands. Either end of a span may be
  /// missing.
  Value operator()(const Operands<Value>& x) const;
  Value formula(const Values& operands) const;

  /// The steps of the formula, for sources that can show or change them. They are never narrower than f32.
  struct Scores {
    Value scaled, capped, masked, weights;
  };
  Scores scores(const Operands<Value>& x) const;
  /// The softmax.
  Value weigh(const Value& masked, const std::optional<Value>& sinks = {}) const;
};

/// `a @ b`, where each head of `b` serves a group of those of `a`. It is never narrower than f32.
Value multiply_heads(const Value& a, const Value& b);

/// The i64 numbers of the queries in `q`, as a column that broadcasts against their scores.
inline Value query_numbers(const Value& q) { return positions(q.builder(), q.dim(-2), 0, 2); }

/// From [batch, position, head * feature] to [batch, head, position, feature], and back.
Value split_heads(const Value& x, const ir::Dim& heads);
Value merge_heads(const Value& x);

}  // namespace ferrule::ops
