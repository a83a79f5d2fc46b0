#include "kernels/cpu/winograd_weights.h"

#include <numeric>

#include "arith/rewrite.h"
#include "kernels/cpu/prefetch.h"
#include "ops/arrange.h"

namespace ferrule::kernels {
namespace {

/// A task takes one panel through the channels, a chunk at a time. It transforms the chunk's weights for one
/// row of components, and multiplies with those while they are in the nearest cache.
class ProductsWriter {
 public:
  ProductsWriter(loop::Builder& b, const WinogradProducts& op, const Group& group, const Target& target)
      : b_(b),
        op_(op),
        lookahead_(b),
        group_(group),
        target_(target),
        patches_(group.anchor_operands()[0]),
        panels_(group.anchor_operands()[1]),
        dtype_(op.terms().sum_of(panels_.dtype())),
        interleave_(op.terms().interleave),
        lanes_(target.lanes(dtype_)),
        width_(panels_.dim(2)->value / interleave_),
        rows_(patches_.dim(2)->value),
        steps_(patches_.dim(3)->value / interleave_),
        tiles_(ceil_div(rows_, most_tile_rows(ceil_div(width_, lanes_), target, op.terms()))),
        m_(op.transform(&ToomCook::weights)),
        scales_(m_.take_out_scales(dtype_)),
        weights_(b.scratch("weights", panels_.dtype(), op.side(1) * steps_ * panels_.dim(2))),
        sums_(b.scratch("sums", dtype_, op.components() * rows_ * width_)) {}

  void write() {
    // The rows of components are shared out only if the panels are too few for the threads.
    Expr shares = min(ceil_div(b_.cpu_threads(), panels_.dim(0)), op_.side(0));
    EvenSplit rows_of_share(b_, op_.side(0), shares);
    Expr cycles = product(group_.anchor_shape()) * patches_.dim(0) * steps_ / lanes_;
    b_.parallel({panels_.dim(0), shares}, cycles, [&](const Index& item) {
      panel_ = item[0];
      expect_weights();
      Expr first = b_.let_index("first", rows_of_share.start(item[1]), op_.side(0)),
           end = b_.let_index("end", rows_of_share.start(item[1] + 1), op_.side(0) + 1);
      b_.loop("chunk", patches_.dim(0), [&](const Expr& chunk) {
        b_.loop("down", first, end, [&](const Expr& down) {
          transform(chunk, down);
          b_.loop("across", op_.side(1), [&](const Expr& across) { multiply(chunk, down, across); });
        });
      });
      b_.loop("component", first * op_.side(1), end * op_.side(1), [&](const Expr& i) { finish(i); });
    });
  }

 private:
  Expr plain(const Expr& chunk, const Expr& step, const Expr& tap, const Expr& offset) const {
    return te::inline_reads(panels_({panel_, (chunk * steps_ + step) * op_.window() + tap, offset}));
  }
  Expr weight_at(const Expr& across, const Expr& step, const Expr& offset) const {
    return (step * op_.side(1) + across) * panels_.dim(2) + offset;
  }
  Expr sum_at(const Expr& component, const Expr& row, const Expr& column) const {
    return (component * rows_ + row) * width_ + column;
  }

  void transform(const Expr& chunk, const Expr& down) {
    for (int64_t row = 0; row < op_.side(0); ++row) {
      auto transform_step = [&](const Expr& step) {
        lookahead_.advance(1);
        for (const Expr& offset :
             vectors_across(width_ * interleave_, cache_line / byte_size(panels_.dtype()))) {
          Exprs halfway = map(iota(0, op_.taps[1]), [&](int64_t x) {
            Exprs column = map(iota(0, op_.taps[0]),
                               [&](int64_t y) { return plain(chunk, step, y * op_.taps[1] + x, offset); });
            return b_.let("halfway", times({m_.down[row]}, column)[0]);
          });
          Exprs whole = times(m_.across, halfway);
          for (int64_t x = 0; x < op_.side(1); ++x) b_.store(weights_, weight_at(x, step, offset), whole[x]);
        }
      };
      b_.when(eq(down, row), [&] { b_.loop("k", steps_, transform_step); });
    }
  }

  void multiply(const Expr& chunk, const Expr& down, const Expr& across) {
    Expr component = down * op_.side(1) + across;
    int64_t lower = rows_ / tiles_, taller_tiles = rows_ % tiles_;
    auto multiply_tile = [&](const Expr& first, int64_t height) {
      Tile tile{dtype_, height, width_, {steps_}};
      tile.left = [&](int64_t r, const Index& k) {
        return te::inline_reads(patches_({chunk, component, first + r, k[0] * interleave_}));
      };
      tile.right = [&](const Index& k, const Expr& column) {
        return load(weights_, weight_at(across, k[0], column * interleave_));
      };
      tile.start = [&](int64_t r, const Expr& column) {
        return if_then_else(0 < chunk, load(sums_, sum_at(component, first + r, column)),
                            arith::integer(dtype_, 0));
      };
      tile.meanwhile = [&](const Expr& /*round*/) { lookahead_.advance(1); };
      Exprs sums = tile.multiply(b_, target_), columns = vectors_across(width_, lanes_);
      for (int64_t i = 0; i < std::ssize(sums); ++i) {
        auto [r, v] = std::div(i, std::ssize(columns));
        b_.store(sums_, sum_at(component, first + r, columns[v]), sums[i]);
      }
    };
    b_.loop("tile", taller_tiles, [&](const Expr& t) { multiply_tile(t * (lower + 1), lower + 1); });
    b_.loop("tile", taller_tiles, tiles_,
            [&](const Expr& t) { multiply_tile(t * lower + taller_tiles, lower); });
  }

  /// The weights come from main memory, a chunk ahead. Each step of a transform and each round of a tile take
  /// about as long, and so fetch as much.
  void expect_weights() {
    Expr k = index_var("k", panels_.dim(1));
    auto [stream, bytes] = fastest_stream(te::inline_reads(panels_({panel_, k, 0})), k);
    if (bytes == 0) return;
    int64_t rounds = op_.side(0) * steps_ + op_.components() * tiles_ * steps_ / Tile::unrolled_steps;
    auto start_of = [&](const Expr& chunk) {
      return Exprs{substitute(stream, k, chunk * steps_ * op_.window())};
    };
    lookahead_.expect(start_of, 1, patches_.dim(0) + 1, rounds);
  }

  void finish(const Expr& component) {
    Expr scale =
        b_.let("scale", te::inline_reads(te::literal(dtype_, {op_.components()}, scales_)({component})));
    b_.loop("r", rows_, [&](const Expr& row) {
      for (const Expr& column : vectors_across(width_, lanes_)) {
        Expr filter = panel_ * width_ + column;
        group_.finish(b_, {component, row, filter}, load(sums_, sum_at(component, row, column)) * scale,
                      filter < op_.filters[0]);
      }
    });
  }

  loop::Builder& b_;
  const WinogradProducts& op_;
  Lookahead lookahead_;
  const Group& group_;
  const Target& target_;
  te::Tensor patches_, panels_;
  DType dtype_;
  int64_t interleave_, lanes_, width_, rows_, steps_, tiles_;
  PatchTransform m_;
  Exprs scales_;  ///< What `m_` leaves out of each component, since that is cheaper to apply to the sums.
  Expr weights_, sums_;
  Expr panel_;  ///< Of the item being written.
};

}  // namespace

ops::Value with_taps_together(const ops::Value& weights, int64_t interleave) {
  Expr window = weights.dim(0) * weights.dim(1), steps = weights.dim(2) / interleave;
  return merge_axes(swap_axes(reshape(weights, {window, steps, interleave, weights.dim(3)}), 0, 1), 0, 3);
}

ir::TensorInfo WinogradWeights::infer(ir::TypeContext& ctx) const {
  ctx.require_length(ctx[0].shape.size(), 2, "the shape of the factors");
  ctx.require_length(ctx[1].shape.size(), 3, "the shape of the panels");
  if (as_int(ctx[0].dim(1)).value_or(0) < 1 || ctx[0].dim(1)->value > 64)
    throw ctx.error("it takes 1 to 64 taps");
  Expr steps = ctx[1].dim(1) / ctx[0].dim(1);
  ctx.unify(ctx[1].dim(1), steps * ctx[0].dim(1), "the depths of the panels and of whole windows");
  return {ctx.common_dtype(), {ctx[0].dim(0), ctx[1].dim(0), steps, ctx[1].dim(2)}};
}

te::Tensor WinogradWeights::compute(const te::Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](const Index& i) {
    Exprs terms = map(iota(0, x[0].dim(1)->value), [&](int64_t tap) {
      return x[0]({i[0], tap}) * x[1]({i[1], i[2] * x[0].dim(1) + tap, i[3]});
    });
    return std::accumulate(terms.begin() + 1, terms.end(), terms[0]);
  });
}

ir::TensorInfo WinogradProducts::infer(ir::TypeContext& ctx) const {
  require_operand(ctx, 4, DType::I16);
  ctx.require_length(filters.size(), 1, "filters");
  ctx.require_length(ctx[1].shape.size(), 3, "the shape of the panels");
  require_panels({{}, terms()}, ctx, 1, filters[0]);
  int64_t rows = as_int(ctx[0].dim(2)).value_or(0), chunk = as_int(ctx[0].dim(3)).value_or(0);
  if (rows < 1 || rows > most_patches || chunk < 1 || chunk % terms().interleave != 0)
    throw ctx.error("it needs 1 to {} patches, and chunks with a fixed number of whole steps", most_patches);
  ctx.unify(ctx[0].dim(1), components(), "the numbers of components");
  ctx.unify(ctx[1].dim(1) * terms().interleave, ctx[0].dim(0) * chunk * window(),
            "the depths of the panels and of the window");
  return {terms().sum_of(ctx.common_dtype()), {components(), rows, filters[0]}};
}

te::Tensor WinogradProducts::compute(const te::Tensors& x, const Exprs& result) const {
  const Expr& chunk = x[0].dim(3);
  Expr channels = x[0].dim(0) * chunk;
  te::Tensor left = te::compute({result[0], result[1], channels}, [&](const Index& i) {
    return x[0]({i[2] / chunk, i[0], i[1], i[2] % chunk});
  });
  te::Tensor factors = te::literal(x[1].dtype(), {components(), window()},
                                   transform(&ToomCook::weights).elements(x[1].dtype()));
  te::Tensor right = WinogradWeights().compute(
      {factors, x[1]}, {result[0], x[1].dim(0), channels / terms().interleave, x[1].dim(2)});
  return PackedMatmul{{{}, terms()}, filters}.compute({left, right}, result);
}

void WinogradProducts::generate(loop::Builder& b, const Group& group, const Target& target) const {
  ProductsWriter(b, *this, group, target).write();
}

FERRULE_OP(WinogradWeights, 2, 2);
FERRULE_OP(WinogradProducts, 2, 2);

}  // namespace ferrule::kernels
