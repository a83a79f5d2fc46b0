#include "kernels/gpu/tile.h"

#include "arith/rewrite.h"
#include "kernels/gpu/runs.h"

namespace ferrule::kernels::gpu {
namespace {

constexpr int smallest_side = 16;

Exprs grid_of(const Product& p, TileShape shape) {
  return concat(p.batch, {ceil_div(p.left.lines, shape.rows), ceil_div(p.right.lines, shape.columns)});
}

void for_each_tile(loop::Builder& b, const Product& p, TileShape shape, int threads,
                   const TileWriter& write) {
  Exprs grid = grid_of(p, shape);
  size_t row = p.batch.size(), column = row + 1;
  // Blocks that run together share their lines of the larger factor, which then comes from memory once.
  bool rows_first = estimate(p.left.lines) < estimate(p.right.lines);
  if (rows_first) std::swap(grid[row], grid[column]);
  b.blocks(product(grid), threads, [&](const Expr& block) {
    Index at = place_in_grid(b, block, grid);
    if (rows_first) std::swap(at[row], at[column]);
    write(b,
          {shape, p, sublist(at, 0, std::ssize(p.batch)), at[row] * shape.rows, at[column] * shape.columns});
  });
}

}  // namespace

Variant tiled_variant(const Product& p, TileShape shape, int64_t enough_blocks, int threads,
                      const TileWriter& write) {
  auto is_filled = [](const Expr& lines, int size) {
    return size > smallest_side ? size < 2 * lines : arith::boolean(true);
  };
  Expr serves = enough_blocks <= product(grid_of(p, shape)) && is_filled(p.left.lines, shape.rows) &&
                is_filled(p.right.lines, shape.columns);
  return {fmt::format("{}x{}", shape.rows, shape.columns),
          is_true(at_smallest(serves)) ? arith::boolean(true) : serves,
          [=](loop::Builder& b) { for_each_tile(b, p, shape, threads, write); }};
}

Variants for_each_tiling(const Product& p, int largest, int threads, const Target& target,
                         const TileWriter& write) {
  const Expr &rows = p.left.lines, &columns = p.right.lines;
  if (!p.suits_tiles()) return {};
  auto shape_for = [&](int side) -> TileShape {
    return {power_of_two_for(rows->bounds.hi, smallest_side, side),
            power_of_two_for(columns->bounds.hi, smallest_side, side)};
  };
  Variants variants;
  for (int side = largest; side >= smallest_side; side /= 2) {
    TileShape shape = shape_for(side);
    if (side > smallest_side && shape == shape_for(side / 2)) continue;
    int64_t enough_blocks = side > smallest_side ? target.large(side > 64 ? 128 : 90) : 0;
    variants.push_back(tiled_variant(p, shape, enough_blocks, threads, write));
  }
  return variants;
}

void Tile::finish(loop::Builder& b, const Group& group, int top, int height,
                  const std::function<Expr(const Expr&, const Expr&)>& sum) const {
  constexpr int most_at_once = 4;
  const Expr &all_rows = product.left.lines, &all_columns = product.right.lines;
  int share = height * columns / b.threads();
  int length = std::min(run_length(all_columns, group.out()->dtype), share), across = columns / length;
  int at_once = std::min(share / length, most_at_once);
  b.loop("i", share / length / at_once, [&](const Expr& i) {
    store_runs(b, group.out(), map(iota(0, at_once), [&](int64_t n) {
                 Expr number = (i * at_once + n) * b.threads() + b.thread(), row = number / across,
                      run = number % across;
                 Expr whole_row = first_row + top + row, whole_run = first_column / length + run;
                 Expr real_row = clamped(b, whole_row, all_rows),
                      real_run = clamped(b, whole_run, all_columns / length);
                 return ResultRun{whole_row < all_rows && whole_run < all_columns / length,
                                  map(
                                      iota(0, length),
                                      [&](int64_t e) {
                                        return group.finished(
                                            product.position(batch, real_row, real_run * length + e),
                                            cast(product.result_dtype, sum(row, run * length + e)));
                                      })};
               }));
  });
}

Cargo::Cargo(loop::Builder& b, const Tile& tile, const Factor& factor, const Expr& first_line, Layout layout)
    : tile_(tile), factor_(factor), layout_(layout) {
  const auto& [lines, depth, length, along_depth, abreast] = layout_;
  int across = along_depth ? lines : depth;
  for (int n = 0; n < lines * depth / length / b.threads(); ++n) {
    Expr number = b.thread() + n * b.threads(), side = number / abreast % across;
    Expr along = (number % abreast + number / (abreast * across) * abreast) * length;
    if (along_depth) {
      runs_.push_back({side, along, Exprs(length, first_line + side), first_line + side < factor.lines});
      continue;
    }
    int whole = run_length(factor.lines, length);  // So many stay neighbours.
    Exprs starts = unrolled(length / whole, [&](int64_t i) {
      return clamped(b, (first_line + along) / whole + i, factor.lines / whole) * whole;
    });
    runs_.push_back(
        {along, side, unrolled(length, [&](int64_t i) { return starts[i / whole] + i % whole; })});
  }
}

Exprs Cargo::elements(const Run& run, const Expr& first_k) const {
  const Expr& depth = tile_.product.depth;
  int whole = run_length(depth, layout_.length);  // So many share a condition.
  return unrolled(layout_.length, [&](int64_t i) {
    int64_t step = layout_.along_depth ? i : 0;
    Expr element = factor_.element(tile_.batch, run.sources[i], first_k + run.k + step);
    Expr k = depth % layout_.depth == 0 ? first_k : first_k + run.k + step / whole * whole;
    return if_then_else(run.is_inside && k < depth, element, like(element, 0));
  });
}

}  // namespace ferrule::kernels::gpu
