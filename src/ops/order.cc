#include "ops/order.h"

#include "arith/rewrite.h"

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
  b.parallel(with_entry(shape, axis, 1), product(shape) * 4, [&](const Index& line) {
    Expr total = b.local("total", identity_of(op, accumulator_of(out->dtype)));
    b.loop("k", shape[axis], [&](const Expr& k) {
      Index i = with_entry(line, axis, k);
      b.assign(total, apply(op, {total, cast(total->dtype, te::inline_reads(x[0](i)))}));
      b.store(out, flatten(i, shape), cast(out->dtype, total));
    });
  });
}

TensorInfo Argsort::infer(TypeContext& ctx) const {
  ctx.require_axis(axis, ctx[0].rank());
  return {DType::I64, ctx[0].shape};
}

/// A bottom-up merge sort of the positions, between the two halves of a scratch array.
void Argsort::emit(loop::Builder& b, const Tensors& x, const Expr& out) const {
  const Exprs& shape = x[0].shape();
  const Expr& n = shape[axis];
  Expr positions = b.scratch("positions", DType::I64, 2 * n);
  b.parallel(with_entry(shape, axis, 1), product(shape) * 100, [&](const Index& line) {
    auto comes_before = [&](const Expr& first, const Expr& second) {
      auto key = [&](const Expr& slot) {
        return te::inline_reads(x[0](with_entry(line, axis, load(positions, slot))));
      };
      Expr low = key(descending ? second : first), high = key(descending ? first : second);
      return low < high || (is_nan(high) && !is_nan(low));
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
