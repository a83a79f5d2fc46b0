#include "ops/core/order.h"

#include "arith/rewrite.h"

namespace ferrule::ops {
namespace {

/// On a GPU, a block shares a long line. Each thread totals its own stretch, and then goes over it again
/// from the total of those before it.
constexpr int threads_for_a_line = 128;

Expr sorts_before(const Expr& a, const Expr& b, bool descending) {
  const Expr &low = descending ? b : a, &high = descending ? a : b;
  return low < high || (is_nan(high) && !is_nan(low));
}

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

TensorInfo Argsort::infer(TypeContext& ctx) const {
  ctx.require_axis(axis, ctx[0].rank());
  return {DType::I64, ctx[0].shape};
}

/// On a GPU each element counts those that come before it, which is more work but needs no order. On a CPU it
/// is a bottom-up merge sort of the positions, between the two halves of a scratch array.
void Argsort::emit(loop::Builder& b, const Tensors& x, const Expr& out) const {
  const Exprs& shape = x[0].shape();
  const Expr& n = shape[axis];
  if (b.on_gpu()) {
    return b.parallel(shape, 0, [&](const Index& i) {
      Expr own = b.let("own", te::inline_reads(x[0](i))), rank = b.local("rank", 0);
      b.loop("k", n, [&](const Expr& k) {
        Expr other = te::inline_reads(x[0](with_entry(i, axis, k)));
        Expr precedes =
            select(k < i[axis], !sorts_before(own, other, descending), sorts_before(other, own, descending));
        b.assign(rank, rank + cast(DType::I64, precedes));
      });
      b.store(out, flatten(with_entry(i, axis, rank), shape), i[axis]);
    });
  }
  Expr positions = b.scratch("positions", DType::I64, 2 * n);
  b.parallel(with_entry(shape, axis, 1), product(shape) * 100, [&](const Index& line) {
    auto comes_before = [&](const Expr& first, const Expr& second) {
      auto key = [&](const Expr& slot) {
        return te::inline_reads(x[0](with_entry(line, axis, load(positions, slot))));
      };
      return sorts_before(key(first), key(second), descending);
    };
    b.loop("k", n, [&](const Expr& k) { b.store(positions, k, k); });
    Expr width = b.local("width", 1), from = b.local("from", 0);
    b.loop("pass", 62, [&](const Expr&) {
      b.when(width < n, [&] {
        b.loop("pair", ceil_div(n, 2 * width), [&](const Expr& pair) {
          Expr begin = b.let("begin", pair * width * 2), end = b.let("end", min(begin + width * 2, n));
          Expr middle = b.let("middle", min(begin + width, n));
          Expr left = b.local("left", begin), right = b.local("right", middle);
          b.loop("k", begin, end, [&](const Expr& k) {
            Expr take_right =
                b.let("take_right", if_then_else(left < middle && right < end,
                                                 comes_before(from + right, from + left), right < end));
            b.store(positions, n - from + k, load(positions, from + select(take_right, right, left)));
            b.assign(right, right + cast(DType::I64, take_right));
            b.assign(left, left + cast(DType::I64, !take_right));
          });
        });
        b.assign(width, width * 2);
        b.assign(from, n - from);
      });
    });
    b.loop("k", n, [&](const Expr& k) {
      b.store(out, flatten(with_entry(line, axis, k), shape), load(positions, from + k));
    });
  });
}

FERRULE_OP(Scan, 1, 1);
FERRULE_OP(Argsort, 1, 1);

}  // namespace ferrule::ops
