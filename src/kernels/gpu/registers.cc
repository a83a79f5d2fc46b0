// A thread has its sums in runs of four rows and four columns, so it reads its factors from shared memory 16
// bytes at a time. While one step is multiplied, the next is on its way in registers.

#include "kernels/gpu/contraction.h"
#include "kernels/gpu/runs.h"
#include "kernels/gpu/tile.h"

namespace ferrule::kernels::gpu {
namespace {

constexpr int register_threads = 256, quad = 4;

/// One step of one factor in shared memory, with its lines side by side.
class Slab {
 public:
  Slab(loop::Builder& b, const Tile& tile, const Factor& factor, const Expr& first_line, int lines, int depth)
      : b_(b),
        lines_(lines),
        words_(depth * pitch()),
        along_depth_(factor.lies_along_depth),
        cargo_(b, tile, factor, first_line, layout_for(lines, depth, along_depth_)) {}

  int words() const { return words_; }
  /// How many of its lines each thread multiplies, and how many threads it takes to cover them.
  int each() const { return lines_ > 64 ? 2 * quad : quad; }
  int threads() const { return lines_ / each(); }
  Expr line_of(const Expr& thread, int64_t i) const {
    return (i / quad * threads() + thread) * quad + i % quad;
  }

  void place(Expr memory, int start) { std::tie(memory_, start_) = std::pair(std::move(memory), start); }

  void fetch(const Expr& first_k) {
    Exprs elements;
    for (const Cargo::Run& run : cargo_.runs()) elements = concat(elements, cargo_.elements(run, first_k));
    elements = compute_together(b_, elements);
    if (next_.empty()) next_ = map(elements, [](const Expr& e) { return arith::data_var("next", e->dtype); });
    for (size_t i = 0; i < next_.size(); ++i) b_.assign(next_[i], elements[i]);
  }

  void publish() {
    auto element = next_.begin();
    for (const Cargo::Run& run : cargo_.runs()) {
      for (int64_t i = 0; i < std::ssize(run.sources); ++i) {
        b_.store(memory_, start_ + run.k * pitch() + run.line + i * (along_depth_ ? pitch() : 1),
                 cast(memory_->dtype, *element++));
      }
    }
  }

  Exprs read(const Expr& thread, const Expr& k) {
    return unrolled(each(), [&](int64_t i) {
      return b_.let("factor", load(memory_, start_ + k * pitch() + line_of(thread, i)));
    });
  }

 private:
  /// Padded, so that the steps of one line fall in different banks.
  int pitch() const { return lines_ + quad; }

  static Cargo::Layout layout_for(int lines, int depth, bool along_depth) {
    int length = std::min(quad, lines * depth / register_threads);
    return {lines, depth, length, along_depth, (along_depth ? quad * quad : lines) / length};
  }

  loop::Builder& b_;
  int lines_, words_, start_ = 0;
  bool along_depth_;
  Cargo cargo_;
  Expr memory_;
  Exprs next_;
};

void multiply_tile_in_registers(loop::Builder& b, const Tile& tile, const Group& group) {
  constexpr int step_bytes = 16 << 10, least_depth = 16;
  const Product& p = tile.product;
  DType dtype = accumulator_of(p.dtype);
  int most_depth = static_cast<int>(
      std::bit_floor<unsigned>(step_bytes / std::max(byte_size(dtype), 4) / (tile.rows + tile.columns)));
  int depth = power_of_two_for(p.depth->bounds.hi, least_depth, most_depth);
  Slab left(b, tile, p.left, tile.first_row, tile.rows, depth),
      right(b, tile, p.right, tile.first_column, tile.columns, depth);

  // The threads of each *part* cover the whole tile, and take their own share of every step.
  int parts = register_threads / (left.threads() * right.threads()), share = depth / parts;
  int band = left.threads() * quad;  // So many rows of sums go through shared memory at once.
  Expr memory = b.shared("slabs", dtype, std::max(left.words() + right.words(), parts * band * tile.columns));
  left.place(memory, 0);
  right.place(memory, left.words());
  Expr column = b.thread() % right.threads(), row = b.thread() / right.threads() % left.threads(),
       part = b.thread() / (left.threads() * right.threads());
  int width = right.each(), count = left.each() * width;
  Exprs sums = unrolled(count, [&](int64_t) { return b.local("sum", arith::integer(dtype, 0)); });

  Expr steps = ceil_div(p.depth, depth);
  auto fetch = [&](const Expr& step) {
    b.when(step < steps, [&] {
      Expr own = b.let_index("step", step, steps);
      for (Slab* slab : {&left, &right}) slab->fetch(own * depth);
    });
  };
  fetch(0);
  b.loop("step", steps, [&](const Expr& step) {
    b.barrier();
    for (Slab* slab : {&left, &right}) slab->publish();
    b.barrier();
    fetch(step + 1);
    int at_once = std::min(share, quad);
    b.loop("k", share / at_once, [&](const Expr& outer) {
      for (int inner = 0; inner < at_once; ++inner) {
        Expr k = part * share + outer * at_once + inner;
        Exprs x = left.read(row, k), y = right.read(column, k);
        for (int i = 0; i < count; ++i) b.assign(sums[i], fma(x[i / width], y[i % width], sums[i]));
      }
    });
  });

  for (int top = 0; top < tile.rows; top += band) {
    b.barrier();
    for (int i = 0; i < quad * width; ++i) {
      b.store(memory,
              (part * band + row * quad + i / width) * tile.columns + right.line_of(column, i % width),
              sums[top / band * quad * width + i]);
    }
    b.barrier();
    tile.finish(b, group, top, band, [&](const Expr& r, const Expr& c) {
      return sum_of(
          unrolled(parts, [&](int64_t n) { return load(memory, (n * band + r) * tile.columns + c); }));
    });
  }
}

}  // namespace

Variants multiply_in_registers(const Group& group, const Target& target) {
  std::optional<Product> p = Product::of(group);
  if (!p) return {};
  return for_each_tiling(
      *p, byte_size(p->dtype) > 4 ? 64 : 128, register_threads, target,
      [&group](loop::Builder& b, const Tile& tile) { multiply_tile_in_registers(b, tile, group); });
}

}  // namespace ferrule::kernels::gpu
