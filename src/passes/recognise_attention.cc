#include <cmath>

#include "arith/rewrite.h"
#include "ops/core/elementwise.h"
#include "ops/core/layout.h"
#include "ops/core/matmul.h"
#include "ops/core/reduce.h"
#include "ops/nn/attention.h"
#include "passes/recognise.h"

namespace ferrule::passes {
namespace {

using arith::Op;
using ir::Dim;
using ir::Dims;
using ops::Definition;

// ---- Masks that are spans ----

/// The formula of a tensor that is computed from positions and numbers alone.
std::optional<te::Tensor> formula_of(const Value& x, int& budget) {
  if (std::optional<Dim> number = scalar_value(x.atom())) return te::literal(x.dtype(), x.shape(), {*number});
  Definition made(x);
  if (made.call == nullptr || made.call->op->fusion > ir::Fusion::Injective || !made.call->op->compute ||
      --budget < 0)
    return std::nullopt;
  te::Tensors operands;
  for (const Value& operand : made.operands) {
    std::optional<te::Tensor> formula = formula_of(operand, budget);
    if (!formula) return std::nullopt;
    operands.push_back(*formula);
  }
  return made.call->op->compute(made.call->attrs, operands, x.shape());
}

/// For query `i`, as formulas.
struct Span {
  Dim begin, end;

  /// Adds the condition `slack >= 0`. Returns false unless that bounds key `j` from one side.
  bool restrict_to(const Dim& slack, const Dim& j) {
    std::optional<arith::Linear> line = linear_in(slack, j);
    if (!line || (line->stride != 1 && line->stride != -1)) return false;
    Dim& bound = line->stride == 1 ? begin : end;
    return !std::exchange(bound, line->stride == 1 ? -line->base : line->base + 1).defined();
  }
};

/// `element` is a bool, or a number to add to a score. Of the ways that its comparisons of positions can come
/// out, just one must leave the score as it is, and the others must hide it.
std::optional<Span> span_of(const Dim& element, const Dim& j, double& hidden_score) {
  Dims tests = find_all(element, Op::Le);
  if (tests.empty() || tests.size() > 2) return std::nullopt;
  std::optional<Span> span;
  for (unsigned outcomes = 0; outcomes < 1U << tests.size(); ++outcomes) {
    auto holds = [&](size_t n) { return (outcomes >> n & 1) != 0; };
    Dims truths = map(iota(0, std::ssize(tests)), [&](int64_t n) { return arith::boolean(holds(n)); });
    std::optional<double> value = as_real(substitute(element, pair_up(tests, truths)));
    if (!value || std::isnan(*value)) return std::nullopt;
    if (*value != (element->dtype == DType::Bool ? 1 : 0)) {
      if (element->dtype != DType::Bool) hidden_score = std::max(hidden_score, *value);
      continue;
    }
    if (std::exchange(span, Span())) return std::nullopt;
    for (size_t n = 0; n < tests.size(); ++n) {
      Dim slack = tests[n]->args[1] - tests[n]->args[0];
      if (!is_index(slack) || !span->restrict_to(holds(n) ? slack : -slack - 1, j)) return std::nullopt;
    }
  }
  return span;
}

/// Puts a span in the place of a mask that says no more, such as a triangle of -infinity.
void turn_mask_into_span(ops::Attention& op, ops::Attention::Operands<Value>& x) {
  int budget = 64;
  std::optional<te::Tensor> formula = x.mask ? formula_of(*x.mask, budget) : std::nullopt;
  if (!formula || x.begin) return;
  const Dim &queries = x.q.dim(-2), &keys = x.k.dim(-2);
  Dim i = arith::index_var("i", queries), j = arith::index_var("j", keys);
  Dims batch = sublist(x.q.shape(), 0, x.q.rank() - 2);
  if (sublist(x.q.shape(), 0, x.q.rank() - 3) != sublist(x.k.shape(), 0, x.k.rank() - 3)) return;
  Dims heads = map(batch, [](const Dim& size) { return arith::index_var("b", size); });
  Dim element = te::inline_reads(formula->broadcast(concat(heads, {i, j}), concat(batch, {queries, keys})));
  if (std::ranges::any_of(heads, [&](const Dim& head) { return !is_const(head) && mentions(element, head); }))
    return;

  double hidden_score = x.mask->dtype() == DType::Bool ? op.hidden_score.value_or(-HUGE_VAL) : -HUGE_VAL;
  std::optional<Span> span = span_of(element, j, hidden_score);
  if (!span) return;
  Dim begin = span->begin.defined() ? span->begin : 0, end = span->end.defined() ? span->end : keys;
  // A hugely negative score is as good as -infinity, if the query sees some other key.
  bool sees_some = is_true(max(begin, 0) < end) && (begin == 0 || is_true(begin < keys));
  if (hidden_score > (sees_some ? -1e30 : -HUGE_VAL)) return;

  ir::Builder& b = x.q.builder();
  auto for_each_query = [&](const Dim& bound) -> std::optional<Value> {
    std::optional<arith::Linear> line = is_const(i) ? arith::Linear{bound, 0} : linear_in(bound, i);
    if (!line) return std::nullopt;
    return query_numbers(x.q) * Value(b, b.scalar(line->stride)) + Value(b, b.scalar(line->base));
  };
  std::optional<Value> begins = for_each_query(begin), ends = for_each_query(end);
  if (!begins || !ends) return;
  x = {x.q, x.k, x.v, std::nullopt, begins, ends, x.sinks};
  op.hidden_score.reset();
}

// ---- Heads that are repeated ----

/// Keys or values as they were before each head was copied for a group of queries.
Value before_repeating(const Value& x) {
  Definition merged(x);
  if (merged.as<ops::Cast>()) {
    Value source = before_repeating(merged[0]);
    return source ? cast(x.dtype(), source) : source;
  }
  if (!merged.as<ops::Reshape>() || !Definition(merged[0]).as<ops::Broadcast>()) return {};
  const Value& copies = merged[0];
  Value source = Definition(copies)[0];
  int64_t rank = x.rank();
  if (copies.rank() != rank + 1 || source.shape() != with_entry(copies.shape(), rank - 2, 1)) return {};
  Dims shape = with_entry(x.shape(), rank - 3, copies.dim(-4));
  bool keeps_the_rest =
      concat(sublist(copies.shape(), 0, rank - 2), {copies.dim(-2), copies.dim(-1)}) == shape;
  return keeps_the_rest && is_const(copies.dim(-3)) && copies.dim(-3) != 0 ? reshape(source, shape) : Value();
}

Value with_less_work(ops::Attention op, ops::Attention::Operands<Value> x) {
  Value k = before_repeating(x.k), v = before_repeating(x.v);
  if (k && v && k.dim(-3) == v.dim(-3)) std::tie(x.k, x.v) = std::pair(k, v);
  turn_mask_into_span(op, x);
  return op(x);
}

// ---- Attention that is written out ----

/// Before any reshapes that only regroup the batch axes. A GPU's 16-bit matmuls also have casts to and from
/// `narrow` around them.
Value before_regrouping(Value x, DType narrow) {
  auto regroups = [&](const Definition& made) {
    if (made.as<ops::Cast>())
      return is_half(narrow) && std::minmax({x.dtype(), made[0].dtype()}) == std::pair(narrow, DType::F32);
    return made.as<ops::Reshape>() && x.rank() >= 2 && made[0].rank() >= 2 && made[0].dim(-1) == x.dim(-1) &&
           made[0].dim(-2) == x.dim(-2);
  };
  while (regroups(Definition(x))) x = Definition(x)[0];
  return x;
}

/// Follows the scores back from the softmax, one kind of step after another.
class ScoreTracer {
 public:
  ScoreTracer(const Value& scores, DType dtype)
      : dtype_(dtype), now_(before_regrouping(scores, dtype)), shape_(now_.shape()) {}

  /// The batch axes that the mask broadcasts against.
  const Dims& shape() const { return shape_; }

  /// Returns false unless they are masked, capped and scaled products, each at most once.
  bool trace(ops::Attention& op, std::optional<Value>& mask) {
    Definition last(now_);
    if (last.is("where") && (as_number(last[1]) || as_number(last[2]))) {
      bool hides_if_true = as_number(last[1]).has_value();
      mask = hides_if_true ? logical_not(last[0]) : last[0];
      if (double hidden = *as_number(last[hides_if_true ? 1 : 2]); hidden != -HUGE_VAL)
        op.hidden_score = hidden;
      return std::isfinite(op.hidden_score.value_or(0)) && step_to(last[hides_if_true ? 2 : 1]) &&
             trace_scaling(op);
    }
    for (size_t i = 0; last.is("add") && i < 2; ++i) {
      mask = last[1 - i];
      if (step_to(last[i]) && trace_scaling(op)) return true;
    }
    return !last.is("add") && trace_scaling(op);
  }

  /// Once traced.
  Definition product() const { return Definition(now_); }

 private:
  bool step_to(const Value& operand) {
    now_ = before_regrouping(operand, dtype_);
    return operand.count() == arith::product(shape_) && operand.rank() >= 2 &&
           operand.dim(-1) == shape_.back() && operand.dim(-2) == shape_[shape_.size() - 2];
  }

  /// The product of the numbers that the scores have just been multiplied or divided by.
  double take_factors() {
    for (double factor = 1;;) {
      Definition made(now_);
      bool is_product = made.is("mul");
      if (!is_product && !made.is("div")) return factor;
      size_t side = is_product && as_number(made[0]) ? 0 : 1;
      std::optional<double> number = as_number(made[side]);
      if (!number || !std::isnormal(*number) || !step_to(made[1 - side])) return factor;
      factor = is_product ? factor * *number : factor / *number;
    }
  }

  bool trace_scaling(ops::Attention& op) {
    op.soft_cap = 0;
    op.scale = take_factors();
    if (Definition squashed(now_); squashed.is("tanh") && *op.scale > 0 && step_to(squashed[0])) {
      op.soft_cap = *op.scale;
      op.scale = take_factors() * op.soft_cap;
    }
    return product().as<ops::Matmul>() && now_.dtype() == dtype_ &&
           std::isnormal(static_cast<float>(*op.scale));
  }

  DType dtype_;  ///< Of both matmuls.
  Value now_;
  Dims shape_;
};

/// `x` as [batch..., rows, columns], if the matmul that reads it does not broadcast it.
std::optional<Value> with_batch(const Value& x, const Dims& batch) {
  if (product(sublist(x.shape(), 0, x.rank() - 2)) != product(batch)) return std::nullopt;
  return reshape(x, concat(batch, {x.dim(-2), x.dim(-1)}));
}

/// PyTorch's exporters give the keys a root of the scale, which would cost a copy of a whole cache. It moves
/// into `op`, unless it is so far from 1 that it might be there to keep the products in range.
Value before_scaling(const Value& keys, ops::Attention& op) {
  Definition made(keys);
  double factor = made.is("mul") ? as_number(made[1]).value_or(0) : 0;
  bool is_ordinary = 0x1p-4 <= factor && factor <= 1;
  if (!is_ordinary || made[0].shape() != keys.shape()) return keys;
  op.scale = op.scale.value_or(1) * factor;
  return made[0];
}

Value raise_attention(const Site& site) {
  ops::Attention op;
  DType dtype = site.operands[0].dtype();
  if (!is_float(dtype)) return {};
  Value weights = before_regrouping(site.operands[0], dtype);
  // Exporters write PyTorch's rule for a query that sees nothing as `where(isnan(weights), 0, weights)`.
  if (Definition choice(weights);
      choice.is("where") && as_number(choice[1]) == 0.0 && choice[0].atom() == is_nan(choice[2]).atom()) {
    weights = before_regrouping(choice[2], dtype);
    op.zero_if_nan = true;
  }
  Definition softmax(weights);
  if (auto along = softmax.as<ops::Softmax>(); !along || along->axis != weights.rank() - 1) return {};

  ScoreTracer scores(softmax[0], dtype);
  std::optional<Value> mask;
  if (!scores.trace(op, mask)) return {};
  Dims batch = sublist(scores.shape(), 0, std::ssize(scores.shape()) - 2);
  if (batch.empty()) batch = {1};
  std::optional<Value> q = with_batch(scores.product()[0], batch),
                       keys = with_batch(before_scaling(scores.product()[1], op), batch),
                       v = with_batch(site.operands[1], batch);
  if (!q || !keys || !v || info_of(site.var).count() != product(batch) * q->dim(-2) * v->dim(-1)) return {};
  Ints order = iota(0, keys->rank());
  std::swap(order.back(), order[order.size() - 2]);
  return with_less_work(op, {*q, reorder(*keys, order), *v, mask});
}

}  // namespace

Value recognise_attention(const Site& site) {
  if (ir::match<ops::Matmul>(&site.call)) return raise_attention(site);
  std::optional<ops::Attention> op = ir::match<ops::Attention>(&site.call);
  if (!op || op->mask_is_transposed) return {};
  return with_less_work(*op, op->operands_from(site.operands));
}

}  // namespace ferrule::passes
