#include "ops/core/layout.h"
#include "ops/core/matmul.h"
#include "ops/core/sorting.h"
#include "ops/core/window.h"
#include "ops/formulas.h"
#include "ops/nn/attention.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

/// Zeros, for a call that has no elements to compute or no products to add. So no generator meets either.
Value without_work(const Site& site) {
  ir::TensorInfo result = info_of(site.var);
  auto is_empty = [](const Value& x) { return x.count() == 0; };
  bool is_contraction = ir::match<ops::Conv>(&site.call) || ir::match<ops::Matmul>(&site.call);
  if (result.count() != 0 && !(is_contraction && std::ranges::any_of(site.operands, is_empty))) return {};
  return ops::broadcast({site.builder, site.builder.scalar(arith::integer(result.dtype, 0))}, result.shape);
}

Value absorb_padding(ops::Conv conv, const Value& x, const Value& weights) {
  const ir::OpCall* call = x.builder().definition(x.atom());
  std::optional<ops::Pad> pad = ir::match<ops::Pad>(call);
  if (!pad || pad->mode != "constant" || scalar_value(call->args[1]) != arith::integer(x.dtype(), 0))
    return {};
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    bool is_spatial = axis > 0 && axis <= conv.axes();
    for (const auto& [amount, own] :
         {std::pair(pad->before[axis], &conv.before), std::pair(pad->after[axis], &conv.after)}) {
      if (!is_true(is_spatial ? amount >= 0 : eq(amount, 0))) return {};
      if (is_spatial) (*own)[axis - 1] = (*own)[axis - 1] + amount;
    }
  }
  return ops::call(conv, {Value(x.builder(), call->args[0]), weights});
}

/// Keys or values before their heads were repeated for each query head of a group.
Value without_repeated_heads(const Value& x) {
  ops::Definition merged(x);
  if (!merged.as<ops::Reshape>() || !ops::Definition(merged[0]).as<ops::Broadcast>()) return x;
  const Value& repeated = merged[0];
  Value once = with_rank(ops::Definition(repeated)[0], x.rank() + 1);
  int64_t group_axis = x.rank() - 2;
  ir::Dims shape = x.shape();
  shape[group_axis - 1] = once.dim(group_axis - 1);
  ir::Dims with_group = shape;
  with_group.insert(with_group.begin() + group_axis, 1);
  bool repeats_heads = once.shape() == with_group && repeated.rank() == once.rank() &&
                       with_entry(repeated.shape(), group_axis, 1) == with_group;
  return repeats_heads ? reshape(once, shape) : x;
}

/// A slice of the positions that sort something needs only those up to its end.
Value sort_no_further(const ops::Slice& slice, const Value& order) {
  ops::Definition made(order);
  std::optional<ops::Argsort> sort = made.as<ops::Argsort>();
  if (!sort || slice.steps[sort->axis] != 1) return {};
  ir::Dim start = slice.starts[sort->axis], end = start + slice.sizes[sort->axis];
  if (end == 1 && sort->descending && made[0].dtype() != DType::Bool && is_true(0 < order.dim(sort->axis)))
    return call(slice, {position_of("max", made[0], sort->axis)});
  if (start != 0) end = clamp(end, 0, order.dim(sort->axis));  // An empty slice may start anywhere.
  return call(slice, {call(ops::FirstInOrder{*sort, {end}}, {made[0]})});
}

}  // namespace

ir::Function simplify(const ir::Function& function) {
  return rewrite_calls(function, [](const Site& site) -> Value {
    if (Value zeros = without_work(site)) return zeros;
    if (auto reshaped = ir::match<ops::Reshape>(&site.call))
      return reshape(site.operands[0], reshaped->shape);
    if (auto conv = ir::match<ops::Conv>(&site.call))
      return absorb_padding(*conv, site.operands[0], site.operands[1]);
    if (auto slice = ir::match<ops::Slice>(&site.call)) return sort_no_further(*slice, site.operands[0]);
    if (ir::match<ops::Attention>(&site.call)) {
      Values x = site.operands;
      for (size_t i : {1, 2}) x[i] = without_repeated_heads(x[i]);
      return site.repeat(x);
    }
    return {};
  });
}

}  // namespace ferrule::passes
