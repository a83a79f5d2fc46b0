#include <cmath>

#include "import/onnx/node.h"
#include "ops/indexing.h"
#include "ops/reduce.h"

namespace ferrule::import::onnx {
namespace {

/// [batch, head, position, feature], from that or from [batch, position, head * feature].
Value by_head(Node& n, const Value& x, const char* heads_attribute) {
  n.require_rank(x, 3, 4);
  int64_t heads = n.int_attr(heads_attribute, 0);
  if (x.rank() == 4) return x;
  if (heads < 1) throw n.error("an input with 3 axes needs {}", heads_attribute);
  return swap_axes(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), 1, 2);
}

/// Undoes `by_head`, if `model` needed it.
Value laid_out_like(const Value& model, const Value& x) {
  return model.rank() == 4 ? x : reshape(swap_axes(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

/// Multiplies head by head. Query heads that share a key head count as more rows, so nothing is repeated.
Value multiply_heads(const Value& a, const Value& b) {
  Value rows = reshape(a, {a.dim(0), b.dim(1), a.dim(1) / b.dim(1) * a.dim(2), a.dim(3)});
  return reshape(call("matmul", {rows, b}), with_entry(a.shape(), 3, b.dim(3)));
}

/// What to add to the scores: 0 where attending is allowed and -infinity where not, plus any float mask.
Value attention_bias(Node& n, const Value& scores, const Dim& past_length) {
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
  if (n.has_input(6)) {
    Value lengths = along_axis(n.input(6), 0, 4);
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
  auto wide = [](const Value& x) { return cast(accumulator_of(x.dtype()), x); };

  Value raw = multiply_heads(wide(q), swap_axes(wide(k), 2, 3));
  raw = n.has_attr("scale") ? raw * n.float_attr("scale") : raw * (1 / call("sqrt", {raw.scalar(q.dim(3))}));
  double cap = n.float_attr("softcap", 0);
  Value capped = cap > 0 ? cap * call("tanh", {raw / cap}) : raw;
  Value bias = attention_bias(n, capped, k.dim(2) - new_keys), scores = bias ? capped + bias : capped;
  Value weights = call(ops::Softmax{3}, {scores});
  // A query that may attend to nothing gives zeros.
  if (bias)
    weights = where(equal(reduce("max", bias, {bias.rank() - 1}), -HUGE_VAL), weights.scalar(0.0), weights);

  Values stages = {raw, capped, scores, weights};
  int64_t shown = n.int_attr("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) throw n.error("qk_matmul_output_mode must be 0 to 3");
  return {laid_out_like(n.input(0), cast(q.dtype(), multiply_heads(weights, wide(v)))), k, v,
          cast(q.dtype(), stages[shown])};
}

Value rotary_embedding(Node& n) {
  Value x = by_head(n, n.input(0), "num_heads");
  int64_t given = n.int_attr("rotary_embedding_dim", 0);
  Dim rotated = given == 0 ? x.dim(3) : given, half = rotated / 2;
  auto table = [&](size_t i) {
    Value rows = n.has_input(3) ? call(ops::Take{0}, {n.input(i), n.input(3)}) : n.input(i);
    n.require_rank(rows, 3, 3);
    return reshape(slice_axis(rows, 2, 0, half), {rows.dim(0), 1, rows.dim(1), half});
  };
  Value cos = table(1), sin = table(2);
  bool interleaved = n.flag("interleaved");
  Value re = slice_axis(x, 3, 0, half, interleaved ? 2 : 1),
        im = slice_axis(x, 3, interleaved ? 1 : half, half, interleaved ? 2 : 1);
  Values parts = {cos * re - sin * im, sin * re + cos * im};
  if (interleaved)
    parts = map(parts, [](const Value& part) { return reshape(part, concat(part.shape(), {1})); });
  Value turned = reshape(concatenate(parts, interleaved ? 4 : 3), with_entry(x.shape(), 3, rotated));
  return laid_out_like(n.input(0), concatenate({turned, slice_axis(x, 3, rotated, x.dim(3) - rotated)}, 3));
}

}  // namespace

Converters attention_converters() {
  return {{"Attention", 23, attention}, {"RotaryEmbedding", 23, rotary_embedding}};
}

}  // namespace ferrule::import::onnx
