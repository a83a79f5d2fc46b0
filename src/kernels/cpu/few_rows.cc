#include "kernels/cpu/few_rows.h"

#include "arith/rewrite.h"
#include "ops/core/common.h"
#include "te/lower.h"

namespace ferrule::kernels {

using arith::Expr;
using arith::Exprs;

namespace {

ir::TensorInfo infer_product(ir::TypeContext& ctx, int64_t most_rows, int depth_axis) {
  ctx.require_dtype(ctx.common_dtype() == DType::F32, 0, "f32");
  if (ctx[0].rank() != 2 || ctx[1].rank() != 2 || as_int(ctx[0].dim(0)).value_or(INT64_MAX) > most_rows)
    throw ctx.error("it takes two matrices, the first with a fixed number of rows up to {}", most_rows);
  ctx.unify(ctx[0].dim(1), ctx[1].dim(depth_axis), "the depths");
  return {DType::F32, {ctx[0].dim(0), ctx[1].dim(1 - depth_axis)}};
}

}  // namespace

ir::TensorInfo RowDots::infer(ir::TypeContext& ctx) const { return infer_product(ctx, most_rows, 1); }
ir::TensorInfo RowSums::infer(ir::TypeContext& ctx) const { return infer_product(ctx, most_rows, 0); }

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

/// Each thread has a strip of the columns, whose sums stay in its L1 cache while bands of the matrix go by.
void RowSums::emit(loop::Builder& b, const te::Tensors& x, const Expr& out) const {
  int lanes = b.lanes(DType::F32);
  constexpr int64_t most_sums = 4096;
  // A taller band loads and stores the sums less often, but its rows may fall in the same sets of the cache.
  int64_t rows = x[0].dim(0)->value, band = rows > 1 ? 8 : 4;
  const Expr &depth = x[1].dim(0), &columns = x[1].dim(1);
  Expr zero = arith::integer(DType::F32, 0),
       strips = ceil_div(columns * rows, most_sums * b.cpu_threads()) * b.cpu_threads();
  // In the result, neighbouring threads would prefetch each other's sums at every band.
  int64_t pitch = (most_sums / std::max<int64_t>(rows, 1) / lanes + 2) * lanes;
  Expr sums = b.scratch("sums", DType::F32, rows * pitch);
  b.parallel(strips, columns * depth * (rows + 4) / lanes, [&](const Expr& strip) {
    Expr width = ceil_div(columns, max(strips, 1) * lanes) * lanes;
    Expr first = b.let_index("first", min(strip * width, columns), columns + 1),
         length = b.let_index("length", min(width, columns - first), columns + 1);
    auto across = [&](const te::StripStep& step) { te::strip_mine(b, length, lanes, 1, step); };
    auto add_band = [&](const Expr& top, int64_t height) {
      Exprs weights = map(iota(0, rows * height), [&](int64_t i) {
        return b.let("weight", te::inline_reads(x[0]({i / height, top + i % height})));
      });
      across([&](const Expr& column, const Expr& mask) {
        Exprs terms = map(iota(0, height), [&](int64_t k) {
          return b.let("terms", if_then_else(mask, te::inline_reads(x[1]({top + k, first + column})), zero));
        });
        for (int64_t r = 0; r < rows; ++r) {
          Expr sum = weights[r * height] * terms[0], at = r * pitch + column;
          for (int64_t k = 1; k < height; ++k) sum = fma(weights[r * height + k], terms[k], sum);
          b.store(sums, at, if_then_else(mask, load(sums, at), zero) + sum, mask);
        }
      });
    };
    for (int64_t r = 0; r < rows; ++r)
      across([&](const Expr& column, const Expr& mask) { b.store(sums, r * pitch + column, zero, mask); });
    b.loop("band", depth / band, [&](const Expr& number) { add_band(number * band, band); });
    b.loop("row", depth % band, [&](const Expr& k) { add_band(depth / band * band + k, 1); });
    for (int64_t r = 0; r < rows; ++r) {
      across([&](const Expr& column, const Expr& mask) {
        b.store(out, r * columns + first + column, load(sums, r * pitch + column), mask);
      });
    }
  });
}

FERRULE_OP(RowDots, 2, 2);
FERRULE_OP(RowSums, 2, 2);

}  // namespace ferrule::kernels
