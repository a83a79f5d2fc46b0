#include <cmath>

#include "import/gather.h"
#include "import/onnx/converters.h"
#include "import/onnx/heads.h"
#include "ops/core/layout.h"

namespace ferrule::import::onnx {
namespace {

using AttentionOperands = ops::Attention::Operands<Value>;

/// A mask that is too short forbids the rest.
Value full_mask(Node& n, const Dim& keys) {
  Value mask = n.input(3);
  n.require_rank(mask, 1, 4);
  if (mask.dtype() != DType::Bool && !is_float(mask.dtype())) mask = cast(n.input(0).dtype(), mask);
  if (!is_true(1 < mask.dim(-1) && mask.dim(-1) < keys)) return mask;
  Dims none(mask.rank(), 0);
  return call(ops::Pad{none, with_entry(none, mask.rank() - 1, keys - mask.dim(-1))},
              {mask, mask.scalar(is_float(mask.dtype()) ? -HUGE_VAL : 0)});
}

void limit_span(Node& n, AttentionOperands& x, const Dim& past_length) {
  Value first_query = n.scalar(past_length);
  if (n.has_input(6)) {
    x.end = along_axis(within(n.input(6), x.k.dim(2)), 0, 4);
    first_query = *x.end - n.scalar(x.q.dim(2));
  }
  Value position = query_numbers(x.q) + first_query;
  auto see_ahead = [&](int64_t count) {
    Value end = position + n.scalar(count + 1);
    x.end = x.end ? minimum(*x.end, end) : end;
  };
  if (n.flag("is_causal")) see_ahead(0);
  if (int64_t right = n.int_attr("right_window_size", -1); right >= 0)
    see_ahead(std::min<int64_t>(right, INT32_MAX));
  if (int64_t left = n.int_attr("left_window_size", -1); left >= 0) x.begin = position - n.scalar(left);
}

Items attention(Node& n) {
  n.ignore("softmax_precision");  // A softmax is never narrower than f32.
  AttentionOperands x{by_head(n, n.input(0), "q_num_heads"), by_head(n, n.input(1), "kv_num_heads"),
                      by_head(n, n.input(2), "kv_num_heads")};
  Dim new_keys = x.k.dim(2);
  if (n.has_input(4)) x.k = concatenate({n.input(4), x.k}, 2);
  if (n.has_input(5)) x.v = concatenate({n.input(5), x.v}, 2);
  if (n.has_input(3)) x.mask = full_mask(n, x.k.dim(2));
  limit_span(n, x, x.k.dim(2) - new_keys);
  ops::Attention op = scaled_attention(n);
  op.soft_cap = n.float_attr("softcap", 0);
  op.zero_if_unseen = x.mask || x.begin || x.end;

  int64_t shown = n.int_attr("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) throw n.error("qk_matmul_output_mode must be 0 to 3");
  Items results = {laid_out_like(n.input(0), op(x)), x.k, x.v};
  if (!n.wants_output(3)) return results;
  auto [scaled, capped, masked, weights] = op.scores(x);
  return concat(results, {cast(x.q.dtype(), Values{scaled, capped, masked, weights}[shown])});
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
  ops::Attention op = scaled_attention(n);
  op.zero_if_unseen = n.has_attr("score_mod");
  Value scores = op.scores({n.input(0), n.input(1), n.input(2)}).scaled;
  if (n.has_attr("softmax_precision")) scores = cast(dtype_of(n.int_attr("softmax_precision")), scores);
  auto modified = [&](const char* name, const Value& x) {
    if (!n.has_attr(name)) return x;
    Items results = n.graph_attr(name).call({x});
    if (results.size() != 1) throw n.error("{} must have one output", name);
    return reshape(results[0].tensor(), x.shape());
  };
  Value weights = op.weigh(modified("score_mod", scores));
  return cast(n.input(2).dtype(), multiply_heads(modified("prob_mod", weights), n.input(2)));
}

}  // namespace

Converters attention_converters() {
  return {{"Attention", 23, attention},
          {"RotaryEmbedding", 23, rotary_embedding},
          {"ai.onnx.preview.FlexAttention", 1, flex_attention}};
}

}  // namespace ferrule::import::onnx
