#include "ops/core/matmul.h"

namespace ferrule::ops {

Expr sum_of_products(const Exprs& extents,
                     const std::function<std::pair<Expr, Expr>(const Index&)>& factors) {
  DType dtype = DType::Unknown;
  Expr sum = te::reduce(arith::Op::Add, extents, [&](const Index& k) {
    auto [a, b] = factors(k);
    dtype = a->dtype;
    return cast(accumulator_of(dtype), a) * cast(accumulator_of(dtype), b);
  });
  return cast(dtype, sum);
}

TensorInfo Matmul::infer(TypeContext& ctx) const {
  const TensorInfo &a = ctx[0], &b = ctx[1];
  ctx.require_dtype(a.dtype != DType::Bool, 0, "a number");
  ctx.require_rank(0, 2);
  ctx.require_rank(1, 2);
  ctx.unify(a.dim(-1), b.dim(-2), "the inner dimensions");
  Exprs batch = ctx.broadcast(sublist(a.shape, 0, a.rank() - 2), sublist(b.shape, 0, b.rank() - 2));
  return {ctx.common_dtype(), concat(batch, {a.dim(-2), b.dim(-1)})};
}

Tensor Matmul::compute(const Tensors& x, const Exprs& result) const {
  int64_t row = std::ssize(result) - 2, column = row + 1;
  return te::compute(result, [&](const Index& i) {
    return sum_of_products({x[0].dim(-1)}, [&](const Index& k) {
      return std::pair(x[0].broadcast(with_entry(i, column, k[0]), with_entry(result, column, x[0].dim(-1))),
                       x[1].broadcast(with_entry(i, row, k[0]), with_entry(result, row, x[1].dim(-2))));
    });
  });
}

FERRULE_OP(Matmul, 2, 2);

}  // namespace ferrule::ops
