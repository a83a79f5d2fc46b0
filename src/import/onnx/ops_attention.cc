#include <cmath>

#include "import/gather.h"
#include "import/onnx/converters.h"
#include "import/onnx/heads.h"
#include "ops/reduce.h"

namespace ferrule::import::onnx {
namespace {

/// What to add to the scores: 0 where attending is allowed and -infinity where not, plus any float mask.
Value attention_bias(Node& n, const Value& scores, const Dim& past_length, const Value& lengths) {
  Value bias, forbidden = scores.scalar(-HUGE_VAL);
  auto allow_only = [&](const Value& allowed) {
    bias = where(allowed, bias ? bias : scores.scalar(0.0), forbidden);
  };
  Value keys = ops::positions(n.builder(), scores.dim(3), 3, 4), first_query = n.scalar(past_length);
  if (n.has_input(3)) {
    Value mask = n.input(3);
    n.require_rank(mask, 1, 4);
    mask.dtype() == DType::Bool ? allow_only(mask) : void(bias = cast(scores.dtype(), mask));
    // A mask that is too short forbids the rest.
    if (is_true(1 < mask.dim(-1) && mask.dim(-1) < scores.dim(3))) {
      bias = pad_axis(bias, bias.rank() - 1, 0, scores.dim(3) - mask.dim(-1));
      allow_only(keys < n.scalar(mask.dim(-1)));
    }
  }
  if (lengths) {
    allow_only(keys < lengths);
    first_query = lengths - n.scalar(scores.dim(2));
  }
  Value lead = keys - (ops::positions(n.builder(), scores.dim(2), 2, 4) + first_query);
  if (n.flag("is_causal")) allow_only(lead <= 0);
  if (int64_t left = n.int_attr("left_window_size", -1); left >= 0) allow_only(n.scalar(-left) <= lead);
  if (int64_t right = n.int_attr("right_window_size", -1); right >= 0) allow_only(lead <= n.scalar(right));
  return bias;
}

Items attention(Node& n) {
  n.ignore("softmax_precision");  // A softmax is never narrower than f32.
  Value q = by_head(n, n.input(0), "q_num_heads"), k = by_head(n, n.input(1), "kv_num_heads"),
        v = by_head(n, n.input(2), "kv_num_heads");
  Dim new_keys = k.dim(2);
  if (n.has_input(4)) k = concatenate({n.input(4), k}, 2);
  if (n.has_input(5)) v = concatenate({n.input(5), v}, 2);

  Value raw = attention_scores(q, k, n.float_attr("scale", 0)),
        capped = soft_cap(raw, n.float_attr("softcap", 0));
  Value lengths = n.has_input(6) ? along_axis(within(n.input(6), k.dim(2)), 0, 4) : Value();
  Value bias = attention_bias(n, capped, k.dim(2) - new_keys, lengths),
        scores = bias ? capped + bias : capped;
  // The unused part of a cache may hold anything, and adding -infinity does not hide a NaN.
  if (lengths) scores = where(equal(bias, -HUGE_VAL), bias, scores);
  Value weights = call(ops::Softmax{3}, {scores});
  if (bias) weights = zero_if_fully_masked(weights, bias);
  Value y = multiply_heads(weights, lengths ? without_padding(v, lengths) : v);

  Values stages = {raw, capped, scores, weights};
  int64_t shown = n.int_attr("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) throw n.error("qk_matmul_output_mode must be 0 to 3");
  return {laid_out_like(n.input(0), cast(q.dtype(), y)), k, v, cast(q.dtype(), stages[shown])};
}

Value rotary_embedding(Node& n) {
  Value x = by_head(n, n.input(0), "num_heads");
  int64_t given = n.int_attr("rotary_embedding_dim", 0);
  auto table = [&](size_t i) { return n.has_input(3) ? gather(n.input(i), n.input(3), 0) : n.input(i); };
  return laid_out_like(
      n.input(0), rotate(x, table(1), table(2), (given == 0 ? x.dim(3) : given) / 2, n.flag("interleaved")));
}

Value flex_attention(Node& n) {
  for (const Value& x : n.inputs()) n.require_rank(x, 4, 4);
  Value scores = attention_scores(n.input(0), n.input(1), n.float_attr("scale", 0));
  if (n.has_attr("softmax_precision")) scores = cast(dtype_of(n.int_attr("softmax_precision")), scores);
  auto modified = [&](const char* name, const Value& x) {
    if (!n.has_attr(name)) return x;
    Items results = n.graph_attr(name).call({x});
    if (results.size() != 1) throw n.error("{} must have one output", name);
    return reshape(results[0].tensor(), x.shape());
  };
  scores = modified("score_mod", scores);
  Value weights = call(ops::Softmax{3}, {scores});
  if (n.has_attr("score_mod")) weights = zero_if_fully_masked(weights, scores);
  return cast(n.input(2).dtype(), multiply_heads(modified("prob_mod", weights), n.input(2)));
}

}  // namespace

Converters attention_converters() {
  return {{"Attention", 23, attention},
          {"RotaryEmbedding", 23, rotary_embedding},
          {"ai.onnx.preview.FlexAttention", 1, flex_attention}};
}

}  // namespace ferrule::import::onnx
