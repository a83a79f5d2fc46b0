#pragma once

// What the attention kernels of all targets share. They take the keys a tile at a time, with an online
// softmax: each query keeps the largest score that it has met, and its running total and result are scaled
// down whenever that grows. So neither the scores nor a causal mask ever exist, and tiles outside the
// queries' spans are skipped.

#include <array>
#include <cmath>

#include "kernels/group.h"
#include "ops/core/layout.h"
#include "ops/nn/attention.h"

namespace ferrule::kernels {

/// One head of one item of the batch.
struct Head {
  Index batch;
  Expr number;
};

/// The operands' elements, and the arithmetic on one score. Queries and features may be vectors.
class AttentionTerms {
 public:
  explicit AttentionTerms(const Group& group)
      : op_(ir::decode_attrs<ops::Attention>(group.anchor()->attrs)),
        x_(op_.operands_from(group.anchor_operands())),
        shape_(group.anchor_shape()) {}

  /// Of the arithmetic.
  DType dtype() const { return accumulator_of(x_.q.dtype()); }
  /// Of the queries, the keys and the values, as they are read.
  std::array<DType, 3> stored_dtypes() const { return {x_.q.dtype(), x_.k.dtype(), x_.v.dtype()}; }
  Expr number(double value) const { return arith::real(dtype(), value); }
  Exprs batch() const { return sublist(shape_, 0, std::ssize(shape_) - 3); }
  const Expr& heads() const { return x_.q.dim(-3); }
  const Expr& key_heads() const { return x_.k.dim(-3); }
  const Expr& value_heads() const { return x_.v.dim(-3); }
  const Expr& queries() const { return x_.q.dim(-2); }
  const Expr& keys() const { return x_.k.dim(-2); }
  const Expr& features() const { return x_.q.dim(-1); }
  const Expr& value_features() const { return shape_.back(); }
  bool has_mask() const { return op_.has_mask; }
  bool has_span() const { return op_.has_span; }

  Expr query(const Head& head, const Expr& i, const Expr& feature) const {
    return of_head(x_.q, head, i, feature);
  }
  Expr key(const Head& head, const Expr& j, const Expr& feature) const {
    return of_head(x_.k, head, j, feature);
  }
  Expr value(const Head& head, const Expr& j, const Expr& feature) const {
    return of_head(x_.v, head, j, feature);
  }

  /// Within [0, keys].
  Expr begin(const Head& head, const Expr& i) const {
    return x_.begin ? clamp(by_score(*x_.begin, head, i, 0), 0, keys()) : 0;
  }
  Expr end(const Head& head, const Expr& i) const {
    return x_.end ? clamp(by_score(*x_.end, head, i, 0), 0, keys()) : keys();
  }
  Expr sink(const Head& head, const Expr& i) const {
    return x_.sinks ? cast(dtype(), by_score(*x_.sinks, head, i, 0)) : number(-HUGE_VAL);
  }

  /// From the product of query `i` and key `j`. The mask is read only in the lanes that are `real`.
  Expr score(const Expr& product, const Head& head, const Expr& i, const Expr& j,
             const Expr& real = arith::boolean(true)) const {
    Expr scaled =
        product * (op_.scale ? number(*op_.scale) : 1 / apply(arith::Op::Sqrt, {cast(dtype(), features())}));
    if (Expr cap = number(op_.soft_cap); op_.soft_cap > 0)
      scaled = cap * apply(arith::Op::Tanh, {scaled / cap});
    if (!x_.mask) return scaled;
    Expr mask = op_.mask_is_transposed ? by_score(*x_.mask, head, j, i, /*is_transposed=*/true)
                                       : by_score(*x_.mask, head, i, j);
    if (mask->lanes > 1) mask = if_then_else(real, mask, arith::integer(mask->dtype, 0));
    if (mask->dtype != DType::Bool) return scaled + cast(dtype(), mask);
    return select(mask, scaled, number(op_.hidden_score.value_or(-HUGE_VAL)));
  }

  /// What to subtract from scores whose largest is `peak`. While all are hidden, their weights must be 0.
  Expr shift_for(const Expr& peak) const { return select(eq(peak, number(-HUGE_VAL)), number(0), peak); }
  Expr first_total(const Expr& sink) const { return apply(arith::Op::Exp, {sink - shift_for(sink)}); }
  /// What to multiply a query's weighted sum by.
  Expr normaliser(const Expr& total) const {
    Expr gives_zero = op_.zero_if_unseen ? eq(total, number(0)) : eq(keys(), 0);
    return select(op_.zero_if_nan ? !(number(0) < total) : gives_zero, number(0), 1 / total);
  }
  /// The sum of a query that gives zeros may be NaN.
  Expr normalised(const Expr& sum, const Expr& factor) const {
    return op_.zero_if_unseen || op_.zero_if_nan ? select(eq(factor, number(0)), number(0), sum * factor)
                                                 : sum * factor;
  }

 private:
  Expr of_head(const te::Tensor& x, const Head& head, const Expr& position, const Expr& feature) const {
    Index at = concat(head.batch, {head.number / (heads() / x.dim(-3)), position, feature});
    return te::inline_reads(x.broadcast(at, concat(batch(), {x.dim(-3), x.dim(-2), x.dim(-1)})));
  }

  Expr by_score(const te::Tensor& x, const Head& head, const Expr& row, const Expr& column,
                bool is_transposed = false) const {
    Exprs matrix = is_transposed ? Exprs{heads(), keys(), queries()} : Exprs{heads(), queries(), keys()};
    return te::inline_reads(
        x.broadcast(concat(head.batch, {head.number, row, column}), concat(batch(), matrix)));
  }

  ops::Attention op_;
  ops::Attention::Operands<te::Tensor> x_;
  Exprs shape_;
};

/// A kernel broadcasts the mask itself.
inline ops::Attention::Operands<ops::Value> without_repeated_mask(ops::Attention::Operands<ops::Value> x) {
  while (x.mask && ops::Definition(*x.mask).as<ops::Broadcast>()) x.mask = ops::Definition(*x.mask)[0];
  return x;
}

}  // namespace ferrule::kernels
