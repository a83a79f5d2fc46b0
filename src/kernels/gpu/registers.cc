// A block is 16 x 16 threads. Each has the sums in every 16th row and column of the tile, so that neighbours
// read neighbouring words of shared memory, and write neighbouring results.

#include "kernels/gpu/product.h"

namespace ferrule::kernels::gpu {
namespace {

constexpr int side = 16, square_threads = side * side;

/// `depth` steps of one factor in shared memory, and the next ones on their way there in registers.
class Slab {
 public:
  using Factor = std::function<Expr(const Expr& line, const Expr& k)>;

  Slab(loop::Builder& b, const Product& product, int lines, int depth, Factor factor)
      : b_(b),
        pitch_(lines + 4),
        factor_(std::move(factor)),
        memory_(b.shared("slab", accumulator_of(product.dtype), int64_t{depth} * pitch_)) {
    bool along_depth = runs_along_depth(product, factor_);
    for (int n = 0; n < lines * depth / square_threads; ++n) {
      Expr e = b.thread() + n * square_threads;
      cargo_.push_back({along_depth ? e / depth : e % lines, along_depth ? e % depth : e / lines,
                        arith::data_var("next", memory_->dtype)});
    }
  }

  void fetch(const Expr& first_k) {
    for (const Cargo& c : cargo_) b_.assign(c.value, cast(memory_->dtype, factor_(c.line, first_k + c.k)));
  }
  void publish() {
    for (const Cargo& c : cargo_) b_.store(memory_, c.k * pitch_ + c.line, c.value);
  }
  /// Every 16th line, from `first` on.
  Exprs read(const Expr& first, int count, const Expr& k) {
    return map(iota(0, count),
               [&](int64_t i) { return b_.let("factor", load(memory_, k * pitch_ + first + i * side)); });
  }

 private:
  struct Cargo {
    Expr line, k, value;
  };

  loop::Builder& b_;
  int pitch_;  ///< Padded, so that a column falls in different banks.
  Factor factor_;
  Expr memory_;
  std::vector<Cargo> cargo_;
};

/// The most sums a side that still leaves a block for each multiprocessor, and pads little.
int choose_square(const Product& p, int64_t enough_blocks) {
  int each = byte_size(p.dtype) > 4 ? 4 : 8;
  while (each > 1 && (p.tiles(each * side) < (each > 2 ? enough_blocks : 1) ||
                      is_true(2 * p.rows <= each * side || 2 * p.columns <= each * side)))
    each /= 2;
  return each;
}

}  // namespace

void multiply_in_registers(loop::Builder& b, const Product& product, const Group& group) {
  const int each = choose_square(product, b.large(96)), size = each * side, depth = each == 8 ? 8 : 16;
  Tile::for_each(b, product, size, square_threads, [&](const Tile& tile) {
    Slab left(b, product, size, depth, [&](const Expr& row, const Expr& k) { return tile.left(row, k); });
    Slab right(b, product, size, depth,
               [&](const Expr& column, const Expr& k) { return tile.right(column, k); });
    Expr row = b.thread() / side, column = b.thread() % side, steps = ceil_div(product.depth, depth);
    DType dtype = accumulator_of(product.dtype);
    Exprs sums =
        map(iota(0, int64_t{each} * each), [&](int64_t) { return b.local("sum", arith::integer(dtype, 0)); });

    for (Slab* slab : {&left, &right}) slab->fetch(0);
    b.loop("step", steps, [&](const Expr& step) {
      b.barrier();
      for (Slab* slab : {&left, &right}) slab->publish();
      b.barrier();
      for (Slab* slab : {&left, &right}) slab->fetch((step + 1) * depth);
      b.loop("k", depth / 2, [&](const Expr& pair) {
        for (const Expr& k : {2 * pair, 2 * pair + 1}) {
          Exprs x = left.read(row, each, k), y = right.read(column, each, k);
          for (int i = 0; i < each * each; ++i) b.assign(sums[i], fma(x[i / each], y[i % each], sums[i]));
        }
      });
    });

    // The epilogue may be long, so it is a loop and not a copy for each sum.
    Expr results = b.scratch("results", dtype, each * each);
    for (int i = 0; i < each * each; ++i) b.store(results, i, sums[i]);
    b.nest({each, each}, [&](const Index& i) {
      tile.finish(b, group, row + i[0] * side, column + i[1] * side, load(results, i[0] * each + i[1]));
    });
  });
}

}  // namespace ferrule::kernels::gpu
