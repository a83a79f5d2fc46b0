#include "ops/nn/attention.h"

#include <cmath>

#include "ops/arrange.h"
#include "ops/core/reduce.h"

namespace ferrule::ops {
namespace {

/// Makes sure that an operand has not enlarged the scores by broadcasting.
Value keeping_shape(const Value& scores, const Value& changed, const char* operand) {
  arith::Expr same = arith::boolean(changed.rank() == scores.rank());
  for (int64_t axis = 0; axis < scores.rank(); ++axis) same = same && eq(changed.dim(axis), scores.dim(axis));
  scores.builder().require(same, fmt::format("the {} must broadcast to the shape of the scores, {}", operand,
                                             bracketed(scores.shape())));
  return reshape(changed, scores.shape());
}

Value require_column(const Value& x, const char* operand) {
  if (x.rank() > 0 && x.dim(-1) != 1)
    throw Error(ErrorKind::Value, "the last axis of the {} must have size 1, not {}", operand, x.dim(-1));
  return x;
}

}  // namespace

Value Attention::operator()(const Operands<Value>& x) const {
  Attention op = *this;
  op.has_mask = x.mask.has_value();
  op.has_span = x.begin || x.end;
  op.has_sinks = x.sinks.has_value();
  ir::Builder& b = x.q.builder();
  Values list = {x.q, x.k, x.v};
  if (x.mask) list.push_back(*x.mask);
  if (op.has_span) {
    list.push_back(x.begin.value_or(Value(b, b.scalar(0))));
    list.push_back(x.end.value_or(Value(b, b.scalar(x.k.dim(-2)))));
  }
  if (x.sinks) list.push_back(*x.sinks);
  return call(op, list);
}

Value Attention::formula(const Values& operands) const {
  if (int64_t wanted = 3 + std::ranges::count(std::array{has_mask, has_span, has_span, has_sinks}, true);
      std::ssize(operands) != wanted) {
    throw Error(ErrorKind::Value, "its flags ask for {} operands, but it has {}", wanted, operands.size());
  }
  Operands<Value> x = operands_from(operands);
  for (const Value& part : {x.q, x.k, x.v}) {
    if (require_axes(require_float(part), 3).rank() != x.q.rank() ||
        widened(part).dtype() != widened(x.q).dtype())
      throw Error(ErrorKind::Type, "the queries, keys and values must have one rank and one dtype");
  }
  Value weights = scores(x).weights, v = x.v;
  // The unused part of a cache may hold anything, and even a weight of 0 would let a NaN through.
  if (int64_t rank = v.rank(); x.end) {
    Value used = reduce("max", with_rank(*x.end, rank), {rank - 3, rank - 2});
    v = where(positions(v.builder(), v.dim(-2), 0, 2) < used, v, v.scalar(0.0));
  }
  Value y = multiply_heads(weights, v);
  Exprs shape = with_entry(weights.shape(), weights.rank() - 1, v.dim(-1));
  return cast(x.q.dtype(), reshape(y, shape));
}

Attention::Scores Attention::scores(const Operands<Value>& x) const {
  Value products = multiply_heads(x.q, swap_axes(x.k, -2, -1));
  Value scaled = scale ? products * *scale : products * (1 / sqrt(products.scalar(x.q.dim(-1))));
  Value capped = soft_cap > 0 ? soft_cap * call("tanh", {scaled / soft_cap}) : scaled, masked = capped;
  if (x.mask) {
    Value mask = mask_is_transposed ? swap_axes(*x.mask, -2, -1) : *x.mask;
    masked = mask.dtype() == DType::Bool
                 ? where(mask, masked, masked.scalar(hidden_score.value_or(-HUGE_VAL)))
                 : masked + cast(masked.dtype(), require_float(mask));
    masked = keeping_shape(capped, masked, "mask");
  }
  Value keys = positions(x.q.builder(), capped.dim(-1));
  auto hide_unless = [&](const Value& is_seen) {
    masked = keeping_shape(capped, where(is_seen, masked, masked.scalar(-HUGE_VAL)), "span");
  };
  if (x.begin) hide_unless(require_column(*x.begin, "span") <= keys);
  if (x.end) hide_unless(keys < require_column(*x.end, "span"));
  return {scaled, capped, masked, weigh(masked, x.sinks)};
}

Value Attention::weigh(const Value& masked, const std::optional<Value>& sinks) const {
  int64_t last = masked.rank() - 1;
  Value all = masked;
  if (sinks) {
    Value column = cast(masked.dtype(), require_column(require_float(*sinks), "sinks"));
    all = concatenate({masked, broadcast(column, with_entry(masked.shape(), last, 1))}, last);
  }
  Value weights = call(Softmax{last}, {all});
  if (zero_if_unseen) weights = where(equal(reduce("max", all, {last}), -HUGE_VAL), all.scalar(0.0), weights);
  if (zero_if_nan) weights = where(is_nan(weights), all.scalar(0.0), weights);
  return slice_axis(weights, last, 0, masked.dim(-1));
}

Value multiply_heads(const Value& a, const Value& b) {
  auto with_matrices = [](const Value& x, const Exprs& last) {
    return reshape(x, concat(sublist(x.shape(), 0, x.rank() - 3), last));
  };
  const Expr &heads = a.dim(-3), &shared = b.dim(-3);
  a.builder().require(eq(heads / shared * shared, heads),
                      fmt::format("{} heads of queries cannot share {} of keys or values", heads, shared));
  // The heads of a group count as more rows, so nothing is repeated.
  Value rows = with_matrices(widened(a), {shared, heads / shared * a.dim(-2), a.dim(-1)});
  return with_matrices(call("matmul", {rows, cast(rows.dtype(), b)}), {heads, a.dim(-2), b.dim(-1)});
}

Value split_heads(const Value& x, const ir::Dim& heads) {
  require_axes(x, 3);
  return swap_axes(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), 1, 2);
}

Value merge_heads(const Value& x) { return merge_axes(swap_axes(x, 1, 2), 2, 4); }

FERRULE_LAYER(Attention, 3, 7, Contraction);

}  // namespace ferrule::ops
