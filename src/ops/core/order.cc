#include "ops/core/order.h"

#include "arith/rewrite.h"

namespace ferrule::ops {
namespace {

/// On a GPU, a block shares a long line. Each thread totals its own stretch, and then goes over it again
/// from the total of those before it.
constexpr int threads_for_a_line = 128;

}  // namespace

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
  auto walk = [&](const Index& line, const Expr& begin, const Expr& end, const Expr& total, bool stores) {
    b.loop("k", begin, end, [&](const Expr& k) {
      Index i = with_entry(line, axis, k);
      b.assign(total, apply(op, {total, cast(total->dtype, te::inline_reads(x[0](i)))}));
      if (stores) b.store(out, flatten(i, shape), cast(out->dtype, total));
    });
  };
  Exprs lines = with_entry(shape, axis, 1);
  if (!b.on_gpu() || estimate(n) < b.large(threads_for_a_line) || estimate(product(lines)) > 1 << 14) {
    return b.parallel(lines, product(shape) * 4,
                      [&](const Index& line) { walk(line, 0, n, b.local("total", identity), true); });
  }
  b.blocks(product(lines), threads_for_a_line, [&](const Expr& block) {
    Index line = unflatten(block, lines);
    Expr stretch = ceil_div(n, threads_for_a_line), begin = b.thread() * stretch,
         end = min(begin + stretch, n);
    Expr totals = b.shared("totals", identity->dtype, threads_for_a_line), total = b.local("total", identity);
    walk(line, begin, end, total, false);
    b.barrier();
    b.store(totals, b.thread(), total);
    b.barrier();
    b.assign(total, identity);
    b.loop("t", b.thread(), [&](const Expr& t) { b.assign(total, apply(op, {total, load(totals, t)})); });
    walk(line, begin, end, total, true);
  });
}

FERRULE_OP(Scan, 1, 1);

}  // namespace ferrule::ops
