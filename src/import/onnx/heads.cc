#include "import/onnx/heads.h"

#include <cmath>

#include "ops/arrange.h"

namespace ferrule::import::onnx {

Value split_heads(const Value& x, const Dim& heads) {
  require_axes(x, 3);
  return swap_axes(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), 1, 2);
}

Value merge_heads(const Value& x) { return merge_axes(swap_axes(x, 1, 2), 2, 4); }

Value by_head(Node& n, const Value& x, const char* heads_attribute) {
  n.require_rank(x, 3, 4);
  n.ignore(heads_attribute);
  return x.rank() == 4 ? x : split_heads(x, n.count_attr(heads_attribute));
}

Value laid_out_like(const Value& model, const Value& x) { return model.rank() == 4 ? x : merge_heads(x); }

/// Heads that share one count as more rows, so nothing is repeated.
Value multiply_heads(const Value& a, const Value& b) {
  Value rows = reshape(widened(a), {a.dim(0), b.dim(1), a.dim(1) / b.dim(1) * a.dim(2), a.dim(3)});
  return reshape(call("matmul", {rows, cast(rows.dtype(), b)}), with_entry(a.shape(), 3, b.dim(3)));
}

Value attention_scores(const Value& q, const Value& k, double scale) {
  Value products = multiply_heads(q, swap_axes(k, 2, 3));
  return scale != 0 ? products * scale : products * (1 / sqrt(products.scalar(q.dim(3))));
}

Value soft_cap(const Value& scores, double cap) {
  return cap > 0 ? cap * call("tanh", {scores / cap}) : scores;
}

Value zero_if_fully_masked(const Value& rows, const Value& bias) {
  return where(equal(reduce("max", bias, {bias.rank() - 1}), -HUGE_VAL), rows.scalar(0.0), rows);
}

Value without_padding(const Value& v, const Value& lengths) {
  return where(ops::positions(v.builder(), v.dim(2), 2, 4) < lengths, v, v.scalar(0.0));
}

Value rotate(const Value& x, const Value& cos, const Value& sin, const Dim& pairs, bool is_interleaved) {
  auto for_heads = [&](const Value& table) {
    return insert_axis(slice_axis(require_axes(table, 3), 2, 0, pairs), 1);
  };
  Value c = for_heads(cos), s = for_heads(sin);
  int64_t step = is_interleaved ? 2 : 1;
  Value re = slice_axis(x, 3, 0, pairs, step), im = slice_axis(x, 3, is_interleaved ? 1 : pairs, pairs, step);
  Values parts = {c * re - s * im, s * re + c * im};
  Value turned = is_interleaved ? merge_axes(stack(parts, 4), 3, 5) : concatenate(parts, 3);
  return concatenate({turned, slice_axis(x, 3, pairs * 2, x.dim(3) - pairs * 2)}, 3);
}

}  // namespace ferrule::import::onnx
