#include "ops/core/reduce.h"

namespace ferrule::ops {

TensorInfo Reduce::infer(TypeContext& ctx) const {
  arith::Op op = combiner_named(combine);
  ctx.require_dtype(ctx[0].dtype != DType::Bool || op == arith::Op::Min || op == arith::Op::Max, 0,
                    "a number");
  if (std::ranges::adjacent_find(axes, std::greater_equal()) != axes.end()) {
    throw ctx.error("the axes {} must increase, with none repeated", bracketed(axes));
  }
  TensorInfo result = ctx[0];
  for (int64_t axis : axes) {
    ctx.require_axis(axis, result.rank());
    result.shape[axis] = 1;
  }
  return result;
}

Tensor Reduce::compute(const Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](Index i) {
    return te::reduce(combiner_named(combine), permuted(x[0].shape(), axes), [&](const Index& k) {
      for (size_t n = 0; n < axes.size(); ++n) i[axes[n]] = k[n];
      return x[0](i);
    });
  });
}

TensorInfo Softmax::infer(TypeContext& ctx) const {
  ctx.require_dtype(is_float(ctx[0].dtype), 0, "a float");
  ctx.require_axis(axis, ctx[0].rank());
  return ctx[0];
}

Tensor Softmax::compute(const Tensors& x, const Exprs& result) const {
  Exprs rows = with_entry(result, axis, 1);
  auto wide = [&](const Expr& e) { return cast(accumulator_of(e->dtype), e); };
  Tensor peak = Reduce{"max", {axis}}.compute(x, rows);
  Tensor weights = te::compute(result, [&](const Index& i) {
    return apply(arith::Op::Exp, {wide(x[0](i)) - wide(peak.broadcast(i, result))});
  });
  Tensor total = Reduce{"add", {axis}}.compute({weights}, rows);
  return te::compute(result, [&](const Index& i) {
    return cast(x[0].dtype(), weights(i) * (1 / total.broadcast(i, result)));
  });
}

FERRULE_OP(Reduce, 1, 1);
FERRULE_OP(Softmax, 1, 1);

}  // namespace ferrule::ops
