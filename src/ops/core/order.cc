#include "ops/core/order.h"

#include "arith/rewrite.h"
#include "te/lower.h"

namespace ferrule::ops {

TensorInfo Scan::infer(TypeContext& ctx) const {
  combiner_named(combine);
  ctx.require_dtype(ctx[0].dtype != DType::Bool, 0, "a number");
  ctx.require_axis(axis, ctx[0].rank());
  return ctx[0];
}

void Scan::emit(loop::Builder& b, const Tensors& x, const Expr& out) const {
  const Exprs& shape = x[0].shape();
  arith::Op op = combiner_named(combine);
  Expr identity = identity_of(op, accumulator_of(out->dtype)), n = shape[axis];
  Exprs lines = with_entry(shape, axis, 1);
  if (int lanes = b.lanes(identity->dtype); lanes > 1 && estimate(lines.back()) >= lanes) {
    // Neighbouring lines go side by side, along the lanes, and each step reads the totals that the last
    // wrote. Threads with narrower strips would prefetch each other's results at every step.
    int64_t chunk = lanes * b.large(4096 / lanes), last = x[0].rank() - 1;
    Expr totals = b.scratch("totals", identity->dtype, chunk);
    return b.parallel(
        with_entry(lines, last, ceil_div(lines[last], chunk)), product(shape) / 2, [&](const Index& item) {
          Expr first = item[last] * chunk,
               count = b.let_index("count", min(lines[last] - first, chunk), chunk + 1);
          te::strip_mine(b, count, lanes, 1,
                         [&](const Expr& at, const Expr& mask) { b.store(totals, at, identity, mask); });
          b.loop("k", n, [&](const Expr& k) {
            te::strip_mine(b, count, lanes, 1, [&](const Expr& at, const Expr& mask) {
              Index i = with_entry(with_entry(item, axis, k), last, first + at);
              Expr term = cast(identity->dtype, te::inline_reads(x[0](i)));
              b.store(totals, at, apply(op, {load(totals, at), term}), mask);
              b.store(out, flatten(i, shape), cast(out->dtype, load(totals, at)), mask);
            });
          });
        });
  }
  b.parallel(lines, product(shape) * 4, [&](const Index& line) {
    Expr total = b.local("total", identity);
    b.loop("k", n, [&](const Expr& k) {
      Index i = with_entry(line, axis, k);
      b.assign(total, apply(op, {total, cast(total->dtype, te::inline_reads(x[0](i)))}));
      b.store(out, flatten(i, shape), cast(out->dtype, total));
    });
  });
}

TensorInfo Bisect::infer(TypeContext& ctx) const {
  ctx.common_dtype();
  ctx.require_rank(0, 1);
  if (ctx[0].rank() > 1) {
    ctx.require_length(ctx[1].shape.size(), ctx[0].rank(), "the shape of what is looked for");
    for (int64_t i = 0; i + 1 < ctx[0].rank(); ++i) {
      if (ctx[0].dim(i) != 1) ctx.unify(ctx[0].dim(i), ctx[1].dim(i), "the shared sizes");
    }
  }
  return {DType::I64, ctx[1].shape};
}

/// Every search takes the same number of steps, and none of them branches.
void Bisect::emit(loop::Builder& b, const Tensors& x, const Expr& out) const {
  const Expr& n = x[0].dim(-1);
  b.parallel(x[1].shape(), product(x[1].shape()) * 64, [&](const Index& i) {
    Index line =
        map(iota(0, x[0].rank() - 1), [&](int64_t axis) { return x[0].dim(axis) == 1 ? Expr(0) : i[axis]; });
    Expr wanted = b.let("wanted", te::inline_reads(x[1](i))), passed = b.local("passed", 0),
         open = b.local("open", n);
    b.repeat_while(0 < open, [&] {
      Expr half = b.let("half", open / 2), step = open - half;
      Expr probe = te::inline_reads(x[0](concat(line, {b.let_index("k", passed + step - 1, n)})));
      b.assign(passed, select(right ? probe <= wanted : probe < wanted, passed + step, passed));
      b.assign(open, half);
    });
    b.store(out, flatten(i, x[1].shape()), passed);
  });
}

FERRULE_OP(Scan, 1, 1);
FERRULE_OP(Bisect, 2, 2);

}  // namespace ferrule::ops
