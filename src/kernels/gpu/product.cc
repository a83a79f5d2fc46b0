#include "kernels/gpu/product.h"

#include "arith/rewrite.h"
#include "kernels/gpu/runs.h"
#include "ops/core/matmul.h"
#include "ops/core/window.h"

namespace ferrule::kernels::gpu {
namespace {

Product matmul_product(const te::Tensor& a, const te::Tensor& b, const Exprs& result) {
  int64_t rank = std::ssize(result), batched = rank - 2;
  // The axes along which the right factor stays the same all count as rows, which makes one tall matrix of
  // many.
  while (batched > 0 && (batched <= rank - b.rank() || b.dim(batched - 1 - rank) == 1)) --batched;
  Exprs row_shape = sublist(result, batched, rank - 1);

  Product p{sublist(result, 0, batched), a.dim(-1),      a.dtype(), a.dtype(),
            {product(row_shape)},        {result.back()}};
  p.position = [=](const Index& i, const Expr& row, const Expr& column) {
    return concat(concat(i, unflatten(row, row_shape)), {column});
  };
  p.left.element = [=, position = p.position](const Index& i, const Expr& row, const Expr& k) {
    return te::inline_reads(a.broadcast(position(i, row, k), with_entry(result, rank - 1, a.dim(-1))));
  };
  p.right.element = [=](Index i, const Expr& column, const Expr& k) {
    i.resize(rank - 2, 0);
    return te::inline_reads(b.broadcast(concat(i, {k, column}), with_entry(result, rank - 2, b.dim(-2))));
  };
  return p;
}

/// The parts are one more axis of the batch. Past the end of the depth, both factors are 0.
Product partial_products(const Product& whole, int64_t length) {
  int together = run_length(whole.depth, 32);  // So many share a condition.
  auto in_part = [&](const Factor& factor) -> Factor {
    return {factor.lines, [=, depth = whole.depth](const Index& i, const Expr& line, const Expr& k) {
              Expr own = i[0] * length + k, element = factor.element(sublist(i, 1, std::ssize(i)), line, own);
              return if_then_else(own / together < depth / together, element, like(element, 0));
            }};
  };
  return {concat({ceil_div(whole.depth, length)}, whole.batch),
          length,
          whole.dtype,
          accumulator_of(whole.dtype),
          in_part(whole.left),
          in_part(whole.right),
          [position = whole.position](const Index& i, const Expr& row, const Expr& column) {
            return concat({i[0]}, position(sublist(i, 1, std::ssize(i)), row, column));
          }};
}

/// Each output pixel is a row, and the window's elements are read where they lie.
Product conv_product(const ops::Conv& conv, const te::Tensor& x, const te::Tensor& w, const Exprs& result) {
  Exprs pixels = sublist(result, 0, std::ssize(result) - 1), taps = sublist(w.shape(), 0, w.rank() - 1);
  Expr filters = w.dim(-1) / conv.groups;

  Product p{{conv.groups}, product(taps), x.dtype(), x.dtype(), {product(pixels)}, {filters}};
  p.position = [=](const Index& i, const Expr& row, const Expr& column) {
    return concat(unflatten(row, pixels), {i[0] * filters + column});
  };
  p.left.element = [=](const Index& i, const Expr& row, const Expr& k) {
    Index tap = unflatten(k, taps),
          at = conv.source(concat(unflatten(row, pixels), {i[0] * taps.back() + tap.back()}), tap);
    Expr inside = arith::boolean(true);
    for (int64_t axis = 0; axis < conv.axes(); ++axis) {
      if (conv.before[axis] != 0) inside = inside && 0 <= at[axis + 1];
      if (conv.after[axis] != 0) inside = inside && at[axis + 1] < x.dim(axis + 1);
    }
    return if_then_else(inside, te::inline_reads(x(at)), arith::integer(x.dtype(), 0));
  };
  p.right.element = [=](const Index& i, const Expr& column, const Expr& k) {
    return te::inline_reads(w(concat(unflatten(k, taps), {i[0] * filters + column})));
  };
  return p;
}

/// Whether neighbouring lines are neighbours in memory, as far as a look at the first load can tell.
bool lies_along_lines(const Product& p, const Factor& factor) {
  if (factor.lines == 1) return false;
  Expr k = arith::index_var("k", p.depth);
  auto loads = [&](int line) {
    return find_all(factor.element(Index(p.batch.size(), 0), line, k), arith::Op::Load);
  };
  Exprs first = loads(0), second = loads(1);
  return !first.empty() && !second.empty() && second[0]->args[1] - first[0]->args[1] == 1;
}

}  // namespace

bool Product::suits_tiles() const {
  // A picture's three colours waste most of a tile, but without one each would read all the rows again.
  bool has_long_rows = is_true(64 <= depth) && estimate(left.lines) >= 4096;
  return !is_true(left.lines < 4 || right.lines < (has_long_rows ? 2 : 4) || depth < 2);
}

std::optional<Product> Product::of(const Group& group) {
  std::optional<ops::Conv> conv = ir::match<ops::Conv>(group.anchor());
  std::optional<PartialProducts> parts = ir::match<PartialProducts>(group.anchor());
  if (!conv && !parts && !ir::match<ops::Matmul>(group.anchor())) return std::nullopt;
  te::Tensors x = group.anchor_operands();
  Exprs shape = group.anchor_shape();
  Product p = conv ? conv_product(*conv, x[0], x[1], shape)
                   : matmul_product(x[0], x[1], sublist(shape, parts ? 1 : 0, std::ssize(shape)));
  if (parts) p = partial_products(p, parts->length);
  for (Factor* factor : {&p.left, &p.right}) factor->lies_along_depth = !lies_along_lines(p, *factor);
  return p;
}

ir::TensorInfo PartialProducts::infer(ir::TypeContext& ctx) const {
  if (length < 1) throw ctx.error("the length must be positive, not {}", length);
  ir::TensorInfo whole = ops::Matmul().infer(ctx);
  return {accumulator_of(whole.dtype), concat({ceil_div(ctx[0].dim(-1), length)}, whole.shape)};
}

te::Tensor PartialProducts::compute(const te::Tensors& x, const Exprs& result) const {
  Exprs whole = sublist(result, 1, std::ssize(result));
  Product p = partial_products(matmul_product(x[0], x[1], whole), length);
  int64_t batched = std::ssize(p.batch), column = std::ssize(whole);
  return te::compute(result, [&](const Index& i) {
    Index batch = sublist(i, 0, batched);
    Expr row = flatten(sublist(i, batched, column), sublist(result, batched, column));
    return ops::sum_of_products({length}, [&](const Index& k) {
      return std::pair(cast(p.result_dtype, p.left.element(batch, row, k[0])),
                       cast(p.result_dtype, p.right.element(batch, i[column], k[0])));
    });
  });
}

FERRULE_OP(PartialProducts, 2, 2);

Expr at_smallest(const Expr& e) {
  Exprs sizes = find_all(e, arith::Op::Var);
  return substitute(e, pair_up(sizes, Exprs(sizes.size(), 1)));
}

}  // namespace ferrule::kernels::gpu
