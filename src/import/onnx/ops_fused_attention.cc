// ONNX Runtime's own forms of attention.

#include <cmath>
#include "import/gather.h"
#include "import/onnx/converters.h"
#include "import/onnx/heads.h"
#include "ops/core/indexing.h"
#include "ops/formulas.h"

namespace ferrule::import::onnx {
namespace {

using AttentionOperands = ops::Attention::Operands<Value>;

Value key_numbers(const Value& k) { return ops::positions(k.builder(), k.dim(2), 3, 4); }

/// Which keys may be seen, by a mask of flags, or by a vector of where each row ends and perhaps where it
/// starts.
Value unpadded_keys(Node& n, const Value& mask, const Value& k) {
  n.require_rank(mask, 1, 3);
  if (mask.rank() == 3) return 0 < insert_axis(mask, 1);
  if (mask.rank() == 2) return 0 < reshape(mask, {mask.dim(0), 1, 1, mask.dim(1)});
  const Dim& batch = k.dim(0);
  n.builder().require(
      eq(mask.count(), batch) || eq(mask.count(), batch * 2),
      fmt::format("{}: a mask with one axis must hold one or two numbers for each row", n.op_type()));
  Values bounds = cut(pad_axis(cast(DType::I64, mask), 0, 0, batch * 2 - mask.count()), 0, {batch, batch});
  return (along_axis(bounds[1], 0, 4) <= key_numbers(k)) & (key_numbers(k) < along_axis(bounds[0], 0, 4));
}

/// The keys and the values start with those of the past. `mask` and `bias` are the numbers of inputs.
Value attend(Node& n, const Values& qkv, const Dim& past_length, size_t mask, size_t bias) {
  AttentionOperands x{qkv[0], qkv[1], qkv[2]};
  double penalty = n.float_attr("mask_filter_value", -10000);
  auto number = [&](double value) { return n.scalar(arith::real(DType::F32, value)); };
  if (n.has_input(mask)) x.mask = where(unpadded_keys(n, n.input(mask), x.k), number(0), number(penalty));
  if (n.flag("unidirectional")) {
    // The last query sees every key, even if there are more keys than queries.
    Value queries = query_numbers(x.q);
    x.end = where(equal(queries, n.scalar(x.q.dim(2) - 1)), n.scalar(x.k.dim(2)),
                  queries + n.scalar(past_length + 1));
    // Later keys get the lowest finite score. That counts only if a query's own keys may all be as low.
    if (x.mask && penalty < -1e30) {
      x.mask = where(key_numbers(x.k) < *x.end, *x.mask, number(-ops::largest_finite(DType::F32)));
      x.end.reset();
    }
  }
  if (n.has_input(bias)) x.mask = x.mask ? *x.mask + cast(DType::F32, n.input(bias)) : n.input(bias);
  return merge_heads(scaled_attention(n)(x));
}

/// As GPT-NeoX does, for positions from `start` on.
Value rotate_by_position(Node& n, const Value& x, const Dim& start) {
  int64_t given = n.int_attr("rotary_embedding_dim", 0);
  Dim pairs = (given != 0 ? given : x.dim(3)) / 2;
  auto numbers = [&](const Dim& count, int64_t axis) {
    return cast(DType::F32, ops::positions(n.builder(), count, axis, 3));
  };
  Value steps = numbers(pairs, 2), rates = call("pow", {steps.scalar(10000.0), -steps / steps.scalar(pairs)});
  Value angles = (numbers(x.dim(2), 1) + steps.scalar(start)) * rates;
  return rotate(x, cast(x.dtype(), call("cos", {angles})), cast(x.dtype(), call("sin", {angles})), pairs,
                false);
}

/// Without weights, the input is taken as already projected.
Items projecting_attention(Node& n) {
  n.require_attr("past_present_share_buffer", 0);
  n.ignore("rotary_embedding_dim");
  n.require_rank(n.input(0), 3, 3);
  Value all = n.has_input(1) ? call("matmul", {n.input(0), n.input(1)}) : n.input(0);
  all = n.plus_input(all, 2);
  Dims sizes =
      n.has_attr("qkv_hidden_sizes") ? ir::to_dims(n.ints_attr("qkv_hidden_sizes")) : Dims(3, all.dim(2) / 3);
  if (sizes.size() != 3) throw n.error("qkv_hidden_sizes must have 3 entries");
  Values qkv =
      map(cut(all, 2, sizes), [&](const Value& x) { return split_heads(x, n.count_attr("num_heads")); });
  for (size_t i = 0; n.flag("do_rotary") && i < 2; ++i)
    qkv[i] = rotate_by_position(n, qkv[i], n.has_input(4) ? n.input(4).dim(3) : 0);
  for (int64_t i = 1; n.has_input(4) && i < 3; ++i)
    qkv[i] = concatenate({drop_axes(slice_axis(require_axes(n.input(4), 5), 0, i - 1, 1), {0}), qkv[i]}, 2);
  return {attend(n, qkv, qkv[1].dim(2) - all.dim(1), 3, 5),
          n.wants_output(1) ? stack({qkv[1], qkv[2]}, 0) : Item()};
}

Items multi_head_attention(Node& n) {
  n.refuse_input(8, "past_sequence_length");
  n.refuse_input(9, "cache_indirection");
  Values qkv;
  for (size_t i = 0; qkv.size() < 3; ++i) {
    Value x = n.input(i);
    n.require_rank(x, 3, 5);
    if (x.rank() < 5) qkv.push_back(x);
    // Five axes hold several of them: [batch, position, head, which, feature].
    for (int64_t k = 0; x.rank() == 5 && k < n.settle(x.dim(3), "packing") && qkv.size() < 3; ++k)
      qkv.push_back(merge_axes(slice_axis(x, 3, k, 1), 2, 5));
  }
  Dim offset = 0;
  for (Value& x : qkv) {
    // What is already split into heads has had its bias.
    if (n.has_input(3) && x.rank() == 3)
      x = x + slice_axis(require_axes(n.input(3), 1), 0, std::exchange(offset, offset + x.dim(2)), x.dim(2));
    x = by_head(n, x, "num_heads");
  }
  Dim new_keys = qkv[1].dim(2);
  for (size_t i = 1; n.has_input(6) && i < 3; ++i) qkv[i] = concatenate({n.input(5 + i), qkv[i]}, 2);
  return {attend(n, qkv, qkv[1].dim(2) - new_keys, 4, 5), qkv[1], qkv[2]};
}

Value rotate_by_tables(Node& n, const Value& x, size_t cos, const Value& positions, const char* interleaved) {
  n.require_rank(n.input(cos), 2, 2);
  int64_t given = n.int_attr("rotary_embedding_dim", 0);
  return rotate(x, gather(n.input(cos), positions, 0), gather(n.input(cos + 1), positions, 0),
                given != 0 ? given / 2 : n.input(cos).dim(1), n.flag(interleaved));
}

Value fused_rotary_embedding(Node& n) {
  n.ignore("scale");  // ONNX Runtime reads it, and does not apply it.
  n.require_attr("is_packed_batching", 0);
  Value x = n.input(0), positions = n.input(1);
  n.require_rank(x, 3, 4);
  bool has_heads = n.int_attr("num_heads", 0) != 0 || x.rank() == 4;
  x = has_heads ? by_head(n, x, "num_heads") : split_heads(x, x.dim(2) / (n.input(2).dim(-1) * 2));
  if (positions.rank() < 2) positions = reshape(positions, {}) + ops::positions(n.builder(), x.dim(2), 1, 2);
  return laid_out_like(n.input(0), rotate_by_tables(n, x, 2, positions, "interleaved"));
}

/// A cache of `capacity` positions, with `fresh` after the `used` ones of each row of `past`, and then zeros.
Value extend_cache(const Value& past, const Value& fresh, const Value& used, const Dim& capacity) {
  Value offsets = ops::positions(fresh.builder(), capacity, 2, 4) - used, zero = fresh.scalar(0.0);
  Value places =
      broadcast(clamped_indices(offsets, fresh.dim(2) + 1), with_entry(fresh.shape(), 2, capacity));
  Value added = call(ops::TakeAlong{2}, {pad_axis(fresh, 2, 0, 1), places});
  return where(offsets < 0, past ? pad_axis(past, 2, 0, capacity - past.dim(2)) : zero, added);
}

/// The angles' positions. A first prompt counts on from the very first of `position_ids`, in every row.
Value given_positions(Node& n, const Dim& count, const Dim& total) {
  n.require_rank(n.input(9), 2, 2);
  Value given = cast(DType::I64, n.input(9)), steps = ops::positions(n.builder(), count, 1, 2);
  Value first = slice_axis(slice_axis(given, 0, 0, 1), 1, 0, 1), is_first_prompt = n.scalar(eq(count, total));
  return where(is_first_prompt, first + steps,
               gather(given, where(is_first_prompt, n.scalar(0), ops::positions(n.builder(), count)), 1));
}

Items group_query_attention(Node& n) {
  for (const char* name : {"qk_output", "sliding_window_cache"}) n.require_attr(name, 0);
  for (const char* name : {"k_quant_type", "v_quant_type"}) n.choice(name, {"NONE"});
  // These belong to quantised caches, and to inputs that are refused.
  for (const char* name : {"kv_cache_bit_width", "k_norm_epsilon", "q_norm_epsilon", "qk_norm_epsilon"})
    n.ignore(name);
  int64_t heads = n.count_attr("num_heads"), key_heads = n.count_attr("kv_num_heads");
  Values qkv = n.has_input(1)
                   ? Values{split_heads(n.input(0), heads), split_heads(n.input(1), key_heads),
                            split_heads(n.input(2), key_heads)}
                   : cut(split_heads(n.input(0), heads + 2 * key_heads), 1, {heads, key_heads, key_heads});
  Dim count = qkv[0].dim(2), total = n.size(6, "total_sequence_length");
  Dim capacity = n.has_input(3) ? max(total, require_axes(n.input(3), 4).dim(2)) : total;
  Value lengths = reshape(within(n.input(5), capacity - 1), {qkv[0].dim(0), 1, 1, 1}) + 1;
  // A first prompt may be padded, and so be longer than its row says.
  auto start_of = [&](const Value& x) { return maximum(lengths - n.scalar(x.dim(2)), 0); };
  Value positions = start_of(qkv[0]) + ops::positions(n.builder(), count, 2, 4);
  n.ignore("rotary_interleaved");
  for (size_t i = 0; n.flag("do_rotary") && i < 2; ++i) {
    Value angles = n.has_input(9) ? given_positions(n, count, total) : drop_axes(positions, {1, 3});
    qkv[i] = rotate_by_tables(n, qkv[i], 7, slice_axis(angles, 1, 0, qkv[i].dim(2)), "rotary_interleaved");
  }
  // A layer that shares the cache of another brings no keys of its own.
  Value used = start_of(qkv[1]), k = extend_cache(n.optional_input(3), qkv[1], used, capacity),
        v = extend_cache(n.optional_input(4), qkv[2], used, capacity);

  AttentionOperands x{
      .q = qkv[0], .k = k, .v = v, .end = n.flag("causal", true) ? minimum(lengths, positions + 1) : lengths};

  if (n.has_input(10)) x.mask = pad_axis(require_axes(n.input(10), 4), 3, 0, capacity - n.input(10).dim(3));
  if (n.int_attr("smooth_softmax", 0) == 1 || n.has_input(11))
    x.sinks = n.has_input(11) ? along_axis(n.input(11), 1, 4) : k.scalar(0.0);
  ops::Attention op = scaled_attention(n);
  op.soft_cap = n.float_attr("softcap", 0);
  op.zero_if_unseen = true;
  if (int64_t window = n.int_attr("local_window_size", -1); window >= 0) {
    // With these options, ONNX Runtime gives a padding token the window of the last real one.
    bool stops_at_padding = x.sinks || op.soft_cap > 0;
    x.begin = (stops_at_padding ? minimum(positions, lengths - 1) : positions) - n.scalar(window - 1);
  }
  return {merge_heads(op(x)), k, v};
}

}  // namespace

Converters fused_attention_converters() {
  return {
      {"com.microsoft.Attention", 1, projecting_attention},
      {"com.microsoft.GroupQueryAttention", 1, group_query_attention},
      {"com.microsoft.MultiHeadAttention", 1, multi_head_attention},
      {"com.microsoft.RotaryEmbedding", 1, fused_rotary_embedding},
  };
}

}  // namespace ferrule::import::onnx
