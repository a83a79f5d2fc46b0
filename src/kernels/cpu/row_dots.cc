#include "kernels/cpu/row_dots.h"

#include "arith/rewrite.h"
#include "ops/core/common.h"

namespace ferrule::kernels {

using arith::Expr;
using arith::Exprs;

ir::TensorInfo RowDots::infer(ir::TypeContext& ctx) const {
  ctx.require_dtype(ctx.common_dtype() == DType::F32, 0, "f32");
  if (ctx[0].rank() != 2 || ctx[1].rank() != 2 || as_int(ctx[0].dim(0)).value_or(INT64_MAX) > most_rows)
    throw ctx.error("it takes two matrices, the first with a fixed number of rows up to {}", most_rows);
  ctx.unify(ctx[0].dim(1), ctx[1].dim(1), "the depths");
  return {DType::F32, {ctx[0].dim(0), ctx[1].dim(0)}};
}

void RowDots::emit(loop::Builder& b, const te::Tensors& x, const Expr& out) const {
  int lanes = b.lanes(DType::F32);
  // The widest vectors come with twice the registers.
  int64_t rows = x[0].dim(0)->value, at_once = std::clamp<int64_t>((lanes < 16 ? 15 : 30) / (rows + 1), 1, 4);
  const Expr &columns = x[1].dim(0), &depth = x[1].dim(1);
  Expr zero = arith::integer(DType::F32, 0);
  b.parallel(ceil_div(columns, at_once), columns * depth * (rows + 4) / lanes, [&](const Expr& item) {
    // The last item repeats the last column.
    Exprs own = map(iota(0, at_once), [&](int64_t c) {
      return b.let_index("column", min(item * at_once + c, columns - 1), columns);
    });
    Exprs sums = map(iota(0, rows * at_once), [&](int64_t) { return b.local("sum", zero, lanes); });
    auto step = [&](const Expr& k, const Expr& mask) {
      auto read = [&](const te::Tensor& matrix, const Expr& row) {
        return b.let("terms", if_then_else(mask, te::inline_reads(matrix({row, k})), zero));
      };
      Exprs weights = map(own, [&](const Expr& column) { return read(x[1], column); });
      for (int64_t r = 0; r < rows; ++r) {
        Expr row = read(x[0], r);
        for (int64_t c = 0; c < at_once; ++c)
          b.assign(sums[r * at_once + c], fma(row, weights[c], sums[r * at_once + c]));
      }
    };
    Expr lane = arith::lane_index(lanes), last = depth / lanes * lanes + lane;
    b.loop("vector", depth / lanes, [&](const Expr& v) { step(v * lanes + lane, arith::boolean(true)); });
    b.when(0 < depth % lanes, [&] { step(last, last < depth); });
    for (int64_t i = 0; i < rows * at_once; ++i)
      b.store(out, i / at_once * columns + own[i % at_once], reduce_lanes(arith::Op::Add, sums[i]));
  });
}

FERRULE_OP(RowDots, 2, 2);

}  // namespace ferrule::kernels
