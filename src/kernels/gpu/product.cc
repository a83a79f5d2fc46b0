#include "kernels/gpu/product.h"

#include "arith/rewrite.h"

namespace ferrule::kernels::gpu {

int64_t Product::tiles(int size) const {
  return estimate(arith::product(batch) * ceil_div(rows, size) * ceil_div(columns, size));
}

void Tile::for_each(loop::Builder& b, const Product& product, int size, int threads,
                    const std::function<void(const Tile&)>& body) {
  Exprs grid = concat(product.batch, {ceil_div(product.rows, size), ceil_div(product.columns, size)});
  b.blocks(arith::product(grid), threads, [&](const Expr& block) {
    Index at = unflatten(block, grid);
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = b.let_index("tile", at[axis], grid[axis]);
    size_t last = at.size() - 1;
    body({product, sublist(at, 0, std::ssize(product.batch)), at[last - 1] * size, at[last] * size});
  });
}

Expr Tile::left(const Expr& row, const Expr& k) const {
  Expr element = product.left(batch, first_row + row, k);
  return if_then_else(first_row + row < product.rows && k < product.depth, element, like(element, 0));
}

Expr Tile::right(const Expr& column, const Expr& k) const {
  Expr element = product.right(batch, first_column + column, k);
  return if_then_else(first_column + column < product.columns && k < product.depth, element,
                      like(element, 0));
}

void Tile::finish(loop::Builder& b, const Group& group, const Expr& row, const Expr& column,
                  const Expr& sum) const {
  b.when(first_row + row < product.rows && first_column + column < product.columns, [&] {
    Index position = product.position(batch, b.let_index("row", first_row + row, product.rows),
                                      b.let_index("column", first_column + column, product.columns));
    group.finish(b, position, cast(product.dtype, sum), arith::boolean(true));
  });
}

bool runs_along_depth(const Product& product, const std::function<Expr(const Expr&, const Expr&)>& factor) {
  if (product.depth == 1) return false;
  Exprs first = find_all(factor(0, 0), arith::Op::Load), second = find_all(factor(0, 1), arith::Op::Load);
  // A convolution's first taps may be padding.
  return first.empty() || second.empty() || second[0]->args[1] - first[0]->args[1] == 1;
}

}  // namespace ferrule::kernels::gpu
