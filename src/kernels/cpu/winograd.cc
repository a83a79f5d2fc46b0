#include "kernels/cpu/winograd.h"

#include <cmath>

#include "arith/rewrite.h"
#include "ops/layout.h"
#include "te/lower.h"

namespace ferrule::kernels {
namespace {

using Matrix = std::vector<std::vector<double>>;

/// The Toom-Cook matrices: `result = output * ((weights * filter) .* (input * patch))` in one dimension.
struct Transforms {
  Matrix input, weights, output;

  explicit Transforms(int64_t tile) : output(tile) {
    // The last point is infinity. Points on both sides of 1 give less error than the usual 1 and 2.
    std::vector<double> points =
        tile == 2 ? std::vector{0.0, 1.0, -1.0} : std::vector{0.0, 0.75, -0.75, 1.5, -1.5};
    for (size_t j = 0; j <= points.size(); ++j) {
      bool is_finite = j < points.size();
      std::vector<double> roots(points.size() + 1);  // The polynomial that is 0 at every other point.
      roots[0] = 1;
      double scale = 1;
      for (size_t other = 0; other < points.size(); ++other) {
        if (other == j) continue;
        for (size_t k = roots.size(); k-- > 0;)
          roots[k] = (k > 0 ? roots[k - 1] : 0) - points[other] * roots[k];
        if (is_finite) scale /= points[j] - points[other];
      }
      auto power = [&](int64_t exponent, int64_t highest) {
        return is_finite ? std::pow(points[j], exponent) : exponent == highest ? 1.0 : 0.0;
      };
      input.push_back(roots);
      weights.push_back(map(iota(0, 3), [&](int64_t k) { return scale * power(k, 2); }));
      for (int64_t i = 0; i < tile; ++i) output[i].push_back(power(i, tile - 1));
    }
  }
};

/// The Kronecker product of `m` with itself, which transforms both axes of a patch at once.
Exprs squared(const Matrix& m) {
  Exprs elements;
  for (size_t row = 0; row < m.size() * m.size(); ++row) {
    for (double a : m[row / m.size()]) {
      for (double b : m[row % m.size()]) elements.push_back(arith::real(DType::F32, a * b));
    }
  }
  return elements;
}

/// Component `row` of `squared(m)` times a square patch.
Expr transformed(const Matrix& m, const Expr& row,
                 const std::function<Expr(const Expr&, const Expr&)>& patch) {
  int64_t side = std::ssize(m[0]);
  te::Tensor factors = te::literal(DType::F32, {std::ssize(m) * std::ssize(m), side, side}, squared(m));
  return te::reduce(arith::Op::Add, {side, side},
                    [&](const Index& k) { return factors({row, k[0], k[1]}) * patch(k[0], k[1]); });
}

Expr weighted_sum(const std::vector<double>& weights, const Exprs& terms) {
  Expr sum;
  for (size_t i = 0; i < terms.size(); ++i) {
    if (weights[i] == 0) continue;
    Expr weight = like(terms[i], weights[i]);
    sum = !sum.defined() ? terms[i] * weight : weights[i] == 1 ? sum + terms[i] : fma(terms[i], weight, sum);
  }
  return sum;
}

/// A kernel that computes `m * patch * transpose(m)` for each patch and each vector of channels.
struct PatchKernel {
  Matrix m;
  Exprs patches;
  Expr channels;
  std::function<Expr(const Index& patch, const Expr& row, const Expr& column, const Expr& channel)> read;
  std::function<void(const Index& patch, const Expr& row, int64_t column, const Expr& channel,
                     const Expr& value, const Expr& mask)>
      write;

  void generate(loop::Builder& b, const Target& target) const {
    // Whole cache lines at a time, as the components lie far apart.
    int lanes = target.lanes(DType::F32), line = 16;
    int64_t side = std::ssize(m[0]);
    Expr halfway = b.scratch("halfway", DType::F32, std::ssize(m) * side * line);
    b.parallel(patches, product(patches) * channels * side * side * 4 / lanes, [&](const Index& patch) {
      te::strip_mine(b, channels, lanes, line / lanes, [&](const Expr& channel, const Expr& mask) {
        auto slot = [&](const Expr& row, const Expr& column) {
          return (row * side + column) * line + arith::lane_index(channel->lanes);
        };
        b.loop("column", side, [&](const Expr& column) {
          Exprs terms = map(iota(0, side), [&](int64_t row) {
            Expr element = te::inline_reads(read(patch, row, column, channel));
            return b.local("term", if_then_else(mask, element, like(element, 0)), channel->lanes);
          });
          for (int64_t row = 0; row < std::ssize(m); ++row)
            b.store(halfway, slot(row, column), weighted_sum(m[row], terms));
        });
        b.loop("row", std::ssize(m), [&](const Expr& row) {
          Exprs terms = map(iota(0, side),
                            [&](int64_t column) { return b.let("term", load(halfway, slot(row, column))); });
          for (int64_t column = 0; column < std::ssize(m); ++column)
            write(patch, row, column, channel, weighted_sum(m[column], terms), mask);
        });
      });
    });
  }
};

void require_winograd(const ir::TypeContext& ctx, int64_t tile, int64_t rank) {
  if (tile != 2 && tile != 4) throw ctx.error("tile must be 2 or 4");
  ctx.require_dtype(ctx[0].dtype == DType::F32, 0, "f32");
  ctx.require_length(ctx[0].shape.size(), rank, "the operand's shape");
}

Exprs result_size(const ops::Conv& conv, const ops::Value& x) {
  return map(iota(0, 2), [&](int64_t axis) {
    return max(conv.before[axis] + x.dim(axis + 1) + conv.after[axis] - 2, 0);
  });
}

}  // namespace

std::optional<int64_t> choose_winograd_tile(const ops::Conv& conv, const ops::Value& x,
                                            const ops::Value& weights) {
  bool applies = conv.groups == 1 && conv.strides == Ints{1, 1} && conv.dilations == Ints{1, 1} &&
                 weights.dim(0) == 3 && weights.dim(1) == 3;
  if (!applies || x.dtype() != DType::F32 || !x.builder().is_constant(weights.atom())) return std::nullopt;
  // Costs are in multiply-adds: what it takes to transform one component, and to fetch one weight from
  // memory.
  constexpr double per_component = 24, per_weight = 12;
  auto typical = [](const Expr& size) { return static_cast<double>(estimate(size)); };
  double channels = typical(weights.dim(2)), filters = typical(weights.dim(3)),
         batch = as_real(x.dim(0)).value_or(1);
  // Deep in a network, a symbolic size is a small fraction of the input's. Guess no less than is usual there.
  Exprs size =
      map(result_size(conv, x), [](const Expr& side) { return is_const(side) ? side : max(side, 14); });
  auto tiles = [&](int64_t tile) {
    return batch * typical(ceil_div(size[0], tile) * ceil_div(size[1], tile));
  };

  std::optional<int64_t> best;
  double least =
      0.7 * 9 * channels * filters * std::max(tiles(1), per_weight);  // A small gain is not worth the memory.
  for (int64_t tile : {2, 4}) {
    auto components = static_cast<double>((tile + 2) * (tile + 2));
    double cost = components * (channels * filters * std::max(tiles(tile), per_weight) +
                                per_component * tiles(tile) * (channels + filters));
    if (cost < least) std::tie(best, least) = std::pair(tile, cost);
  }
  return best;
}

ops::Value winograd_conv(const ops::Conv& conv, const ops::Value& x, const ops::Value& weights, int64_t tile,
                         const std::function<ops::Value(const ops::Value&, const ops::Value&)>& multiply) {
  int64_t components = (tile + 2) * (tile + 2);
  Expr channels = weights.dim(2), filters = weights.dim(3);
  Exprs size = result_size(conv, x), patches = {x.dim(0), ceil_div(size[0], tile), ceil_div(size[1], tile)};
  ops::Value transform(x.builder(),
                       ir::make_constant(DType::F32, {components, 9}, squared(Transforms(tile).weights)));
  ops::Value right = reshape(ops::call("matmul", {transform, reshape(weights, {9, channels * filters})}),
                             {components, channels, filters});
  ops::Value left = ops::call(WinogradInput{tile, conv.before, {patches[1], patches[2]}}, {x});
  // The reshapes and transposes fuse into the matmul.
  ops::Value products =
      multiply(swap_axes(reshape(left, {product(patches), components, channels}), 0, 1), right);
  return ops::call(WinogradOutput{tile, size},
                   {reshape(swap_axes(products, 0, 1), concat(patches, {components, filters}))});
}

ir::TensorInfo WinogradInput::infer(ir::TypeContext& ctx) const {
  require_winograd(ctx, tile, 4);
  ctx.require_length(before.size(), 2, "before");
  ctx.require_length(tiles.size(), 2, "tiles");
  return {DType::F32, {ctx[0].dim(0), tiles[0], tiles[1], (tile + 2) * (tile + 2), ctx[0].dim(3)}};
}

Expr WinogradInput::patch_element(const te::Tensor& x, const Index& patch, const Expr& row,
                                  const Expr& column, const Expr& channel) const {
  return ops::read_or(
      x, {patch[0], patch[1] * tile + row - before[0], patch[2] * tile + column - before[1], channel},
      arith::real(DType::F32, 0));
}

te::Tensor WinogradInput::compute(const te::Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](const Index& i) {
    return transformed(Transforms(tile).input, i[3], [&](const Expr& row, const Expr& column) {
      return patch_element(x[0], i, row, column, i[4]);
    });
  });
}

void WinogradInput::generate(loop::Builder& b, const Group& group, const Target& target) const {
  te::Tensor x = group.anchor_operands()[0];
  PatchKernel kernel{Transforms(tile).input, {x.dim(0), tiles[0], tiles[1]}, x.dim(3)};
  kernel.read = [&](const auto&... place) { return patch_element(x, place...); };
  kernel.write = [&](const Index& patch, const Expr& row, int64_t column, const Expr& channel,
                     const Expr& value, const Expr& mask) {
    group.finish(b, concat(patch, {row * (tile + 2) + column, channel}), value, mask);
  };
  kernel.generate(b, target);
}

ir::TensorInfo WinogradOutput::infer(ir::TypeContext& ctx) const {
  require_winograd(ctx, tile, 5);
  ctx.require_length(size.size(), 2, "size");
  ctx.unify(ctx[0].dim(3), (tile + 2) * (tile + 2), "the numbers of components");
  for (int64_t axis : {0, 1})
    ctx.unify(ctx[0].dim(axis + 1), ceil_div(size[axis], tile), "the numbers of tiles");
  return {DType::F32, {ctx[0].dim(0), size[0], size[1], ctx[0].dim(4)}};
}

te::Tensor WinogradOutput::compute(const te::Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](const Index& i) {
    return transformed(Transforms(tile).output, i[1] % tile * tile + i[2] % tile,
                       [&](const Expr& row, const Expr& column) {
                         return x[0]({i[0], i[1] / tile, i[2] / tile, row * (tile + 2) + column, i[3]});
                       });
  });
}

void WinogradOutput::generate(loop::Builder& b, const Group& group, const Target& target) const {
  te::Tensor x = group.anchor_operands()[0];
  PatchKernel kernel{Transforms(tile).output, sublist(x.shape(), 0, 3), x.dim(4)};
  kernel.read = [&](const Index& patch, const Expr& row, const Expr& column, const Expr& channel) {
    return x(concat(patch, {row * (tile + 2) + column, channel}));
  };
  kernel.write = [&](const Index& patch, const Expr& row, int64_t column, const Expr& channel,
                     const Expr& value, const Expr& mask) {
    Index pixel = {patch[0], patch[1] * tile + row, patch[2] * tile + column, channel};
    b.when(pixel[1] < size[0] && pixel[2] < size[1], [&] { group.finish(b, pixel, value, mask); });
  };
  kernel.generate(b, target);
}

FERRULE_OP(WinogradInput, 1, 1);
FERRULE_OP(WinogradOutput, 1, 1);

}  // namespace ferrule::kernels
