// Four warps each take a quarter of the tile. The factors stream through a ring of three stages in shared
// memory, so that two are on their way while one is multiplied. Memory moves in *chunks* of 16 bytes: eight
// elements, or four words.

#include "arith/rewrite.h"
#include "kernels/gpu/product.h"
#include "loop/team.h"

namespace ferrule::kernels::gpu {
namespace {

using arith::Op;
using loop::Collective;

constexpr int warp_threads = 128, stages = 3;

/// A chunk that can be copied as it lies, unless it is all zeros.
struct Source {
  Expr buffer, index, is_present = arith::boolean(true);

  /// `element` is the one at `offset` within the chunk.
  static std::optional<Source> find(Expr element, const Expr& offset) {
    Source source;
    for (; element->op == Op::If && element->args[2] == like(element, 0); element = Expr(element->args[1]))
      source.is_present = source.is_present && element->args[0];
    if (element->op != Op::Load) return std::nullopt;
    std::optional<arith::Linear> line = linear_in(element->args[1], offset);
    if (!line || line->stride != 1 || line->base % 8 != 0) return std::nullopt;
    // A bound must not fall inside the chunk.
    bool is_whole = true;
    source.is_present = rewrite(source.is_present, [&](const Expr& e) {
      if (e->op != Op::Le || !mentions(e, offset)) return e;
      is_whole = is_whole && (e->args[1] - e->args[0] + offset + 1) % 8 == 0;
      return substitute(e, offset, 0);
    });
    source.buffer = element->args[0];
    source.index = line->base;
    return is_whole && !mentions(source.is_present, offset) ? std::optional(source) : std::nullopt;
  }
};

/// One factor's part of the ring. It is laid out like its source, with either the depth or the lines (rows on
/// the left, columns on the right) contiguous.
class Panel {
 public:
  using Factor = std::function<Expr(const Expr& line, const Expr& k)>;

  Panel(loop::Builder& b, const Product& product, Expr memory, int start, int lines, int depth, Factor factor)
      : b_(b),
        memory_(std::move(memory)),
        start_(start),
        words_(lines * depth / 2),
        factor_(std::move(factor)),
        along_depth_(runs_along_depth(product, factor_)),
        chunks_((along_depth_ ? depth : lines) / 8) {}

  void fetch(const Expr& stage, const Expr& first_k) {
    for (int n = 0; n < words_ / 4 / warp_threads; ++n) {
      Expr e = b_.thread() + n * warp_threads, run = e / chunks_, chunk = e % chunks_,
           place = place_of(stage, run, chunk);
      auto element = [&](const Expr& offset) {
        Expr along = chunk * 8 + offset;
        return along_depth_ ? factor_(run, first_k + along) : factor_(along, first_k + run);
      };
      Expr offset = arith::index_var("offset", 8);
      if (std::optional<Source> source = Source::find(element(offset), offset)) {
        b_.collective(Collective::CopyAsync,
                      {memory_, place, source->buffer, source->index, source->is_present});
        continue;
      }
      b_.loop("word", 4, [&](const Expr& i) {
        b_.store(memory_, place + i, loop::pack_halves(element(2 * i), element(2 * i + 1)));
      });
    }
  }

  /// The four 8x8 quarters of the square at `line` and `k`, with the line changing first. Each has its lines
  /// for rows.
  Exprs load_square(const Expr& stage, const Expr& line, int k) {
    Expr lane = b_.thread() % 32, own_line = line + lane / 8 % 2 * 8, own_k = k + lane / 16 * 8;
    Expr place = along_depth_ ? place_of(stage, own_line + lane % 8, own_k / 8)
                              : place_of(stage, own_k + lane % 8, own_line / 8);
    Exprs words = map(iota(0, 4), [](int64_t) { return arith::data_var("fragment", DType::U32); });
    b_.collective(Collective::LoadMatrices, {memory_, place, arith::boolean(!along_depth_)}, words);
    return words;
  }

 private:
  /// Each run has its chunks in another order, so that those in one place of eight runs share no bank.
  Expr place_of(const Expr& stage, const Expr& run, const Expr& chunk) {
    Expr twist = chunks_ >= 8 ? run % 8 : run / 2 % 4;
    Expr moved = b_.let_index("chunk", apply(Op::Xor, {chunk, twist}), chunks_);
    return start_ + stage * words_ + (run * chunks_ + moved) * 4;
  }

  loop::Builder& b_;
  Expr memory_;
  int start_, words_;  ///< Where its first stage is, and the size of each.
  Factor factor_;
  bool along_depth_;
  int chunks_;  ///< In one contiguous run.
};

}  // namespace

void multiply_on_tensor_cores(loop::Builder& b, const Product& product, const Group& group,
                              const Target& target) {
  constexpr int64_t enough_blocks = 96;
  auto ring_words = [](int size, int depth) { return stages * size * depth; };
  auto fits = [&](int size, int depth) { return int64_t{4} * ring_words(size, depth) < target.shared_bytes; };
  const int size = product.tiles(128) >= enough_blocks && fits(128, 64) &&
                           !is_true(product.rows <= 64 || product.columns <= 64)
                       ? 128
                       : 64;
  const int depth = fits(size, 64) ? 64 : 32, squares = size / 32, pitch = size + 8;

  Tile::for_each(b, product, size, warp_threads, [&](const Tile& tile) {
    Expr memory = b.shared("ring", DType::U32, std::max(ring_words(size, depth), size * pitch));
    Panel left(b, product, memory, 0, size, depth,
               [&](const Expr& row, const Expr& k) { return tile.left(row, k); });
    Panel right(b, product, memory, ring_words(size, depth) / 2, size, depth,
                [&](const Expr& column, const Expr& k) { return tile.right(column, k); });
    Expr steps = ceil_div(product.depth, depth);
    auto fetch = [&](const Expr& step) {
      b.when(step < steps, [&] {
        Expr own = b.let_index("step", step, steps);
        for (Panel* panel : {&left, &right}) panel->fetch(own % stages, own * depth);
      });
      b.collective(Collective::CommitCopies);
    };

    // The warp's sums are matrices of 16 rows and 8 columns.
    Expr first_row = b.thread() / 64 * (size / 2), first_column = b.thread() / 32 % 2 * (size / 2);
    std::vector<Exprs> sums(int64_t{2} * squares * squares);
    for (Exprs& four : sums)
      four = map(iota(0, 4), [&](int64_t) { return b.local("sum", arith::real(DType::F32, 0)); });
    auto sums_at = [&](int row, int column) -> Exprs& { return sums[row * 2 * squares + column]; };

    b.barrier();
    for (int step = 0; step < stages - 1; ++step) fetch(step);
    b.loop("step", steps, [&](const Expr& step) {
      b.collective(Collective::AwaitCopies, {stages - 2});
      b.barrier();  // This step's stage has arrived, and no one still reads the last one's.
      fetch(step + stages - 1);
      Expr stage = b.let_index("stage", step % stages, stages);
      for (int k = 0; k < depth; k += 16) {
        auto x =
            map(iota(0, squares), [&](int64_t i) { return left.load_square(stage, first_row + i * 16, k); });
        auto y = map(iota(0, squares),
                     [&](int64_t j) { return right.load_square(stage, first_column + j * 16, k); });
        for (int i = 0; i < squares; ++i) {
          for (int j = 0; j < 2 * squares; ++j) {
            Exprs factors = concat(x[i], {y[j / 2][j % 2], y[j / 2][2 + j % 2]});
            b.collective(
                Collective::MultiplyMatrices,
                concat(concat(factors, sums_at(i, j)), {arith::boolean(product.dtype == DType::BF16)}),
                sums_at(i, j));
          }
        }
      }
    });

    // The sums change hands through the ring, so that neighbours write neighbouring results.
    b.barrier();
    Expr corner = (first_row + b.thread() % 32 / 4) * pitch + first_column + b.thread() % 4 * 2;
    for (int i = 0; i < squares; ++i) {
      for (int j = 0; j < 2 * squares; ++j) {
        for (int n = 0; n < 4; ++n)
          b.store(memory, corner + (i * 16 + n / 2 * 8) * pitch + j * 8 + n % 2,
                  loop::to_bits(sums_at(i, j)[n]));
      }
    }
    b.barrier();
    b.loop("i", size * size / warp_threads, [&](const Expr& i) {
      Expr e = i * warp_threads + b.thread(), row = e / size, column = e % size;
      tile.finish(b, group, row, column, bitcast(DType::F32, load(memory, row * pitch + column)));
    });
  });
}

}  // namespace ferrule::kernels::gpu
