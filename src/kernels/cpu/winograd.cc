#include "kernels/cpu/winograd.h"

#include <cmath>

#include "arith/rewrite.h"
#include "kernels/cpu/packed_ops.h"
#include "kernels/cpu/tile.h"
#include "ops/layout.h"
#include "te/lower.h"

namespace ferrule::kernels {
namespace {

using Matrix = std::vector<std::vector<double>>;

/// Where polynomials are evaluated, besides at infinity. None for a side that is not offered.
std::vector<double> finite_points(int64_t side) {
  if (side == 4) return {0, 1, -1};
  if (side == 6)
    return {0, 0.75, -0.75, 1.5, -1.5};  // Points on both sides of 1 give less error than 1 and 2.
  if (side == 8) return {0, 1, -1, 0.5, -0.5, 2, -2};
  return {};
}

/// The Toom-Cook matrices: `result = output * ((weights * filter) .* (input * patch))` in one dimension.
struct Transforms {
  Matrix input, weights, output;

  Transforms(const WinogradTile& shape, int64_t axis) : output(shape.tile[axis]) {
    int64_t tile = shape.tile[axis], taps = shape.taps[axis];
    std::vector<double> points = finite_points(shape.side(axis));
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
      weights.push_back(map(iota(0, taps), [&](int64_t k) { return scale * power(k, taps - 1); }));
      for (int64_t i = 0; i < tile; ++i) output[i].push_back(power(i, tile - 1));
    }
  }
};

/// One of those matrices, for the rows of a patch and for its columns.
struct PatchTransform {
  Matrix down, across;

  PatchTransform(const WinogradTile& shape, Matrix Transforms::* which)
      : down(Transforms(shape, 0).*which), across(Transforms(shape, 1).*which) {}

  /// Their Kronecker product, which transforms both axes at once.
  Exprs elements() const {
    Exprs all;
    for (size_t row = 0; row < down.size() * across.size(); ++row) {
      for (double a : down[row / across.size()]) {
        for (double b : across[row % across.size()]) all.push_back(arith::real(DType::F32, a * b));
      }
    }
    return all;
  }

  Expr component(const Expr& number, const std::function<Expr(const Expr&, const Expr&)>& patch) const {
    Exprs sides = {std::ssize(down[0]), std::ssize(across[0])};
    te::Tensor factors =
        te::literal(DType::F32, concat({std::ssize(down) * std::ssize(across)}, sides), elements());
    return te::reduce(arith::Op::Add, sides,
                      [&](const Index& k) { return factors({number, k[0], k[1]}) * patch(k[0], k[1]); });
  }
};

Expr weighted_sum(const std::vector<double>& weights, const Exprs& terms) {
  Expr sum;
  for (size_t i = 0; i < terms.size(); ++i) {
    if (weights[i] == 0) continue;
    Expr weight = like(terms[i], weights[i]);
    sum = !sum.defined() ? terms[i] * weight : weights[i] == 1 ? sum + terms[i] : fma(terms[i], weight, sum);
  }
  return sum;
}

/// Transforms patches, for each vector of channels.
struct PatchKernel {
  PatchTransform m;
  Exprs patches;
  Expr channels;
  std::function<Expr(const Index& patch, const Expr& row, const Expr& column, const Expr& channel)> read;
  std::function<void(const Index& patch, const Expr& row, int64_t column, const Expr& channel,
                     const Expr& value, const Expr& mask)>
      write;

  int64_t height() const { return std::ssize(m.down[0]); }
  int64_t side() const { return std::ssize(m.across[0]); }

  void transform_all(loop::Builder& b, const Target& target) const {
    b.parallel(patches, product(patches) * channels * height() * side() * 4 / target.lanes(DType::F32),
               [&](const Index& patch) { transform(b, patch, target); });
  }

  void transform(loop::Builder& b, const Index& patch, const Target& target) const {
    // Whole cache lines at a time, as the components lie far apart.
    int lanes = target.lanes(DType::F32), line = 16;
    Expr halfway = b.scratch("halfway", DType::F32, std::ssize(m.down) * side() * line);
    te::strip_mine(b, channels, lanes, line / lanes, [&](const Expr& channel, const Expr& mask) {
      auto slot = [&](const Expr& row, const Expr& column) {
        return (row * side() + column) * line + arith::lane_index(channel->lanes);
      };
      b.loop("column", side(), [&](const Expr& column) {
        Exprs terms = map(iota(0, height()), [&](int64_t row) {
          Expr element = te::inline_reads(read(patch, row, column, channel));
          return b.local("term", if_then_else(mask, element, like(element, 0)), channel->lanes);
        });
        for (int64_t row = 0; row < std::ssize(m.down); ++row)
          b.store(halfway, slot(row, column), weighted_sum(m.down[row], terms));
      });
      b.loop("row", std::ssize(m.down), [&](const Expr& row) {
        Exprs terms = map(iota(0, side()),
                          [&](int64_t column) { return b.let("term", load(halfway, slot(row, column))); });
        for (int64_t column = 0; column < std::ssize(m.across); ++column)
          write(patch, row, column, channel, weighted_sum(m.across[column], terms), mask);
      });
    });
  }
};

/// All of it but `write`.
PatchKernel input_kernel(const WinogradInput& op, const te::Tensor& x) {
  PatchKernel kernel{{op, &Transforms::input}, {x.dim(0), op.tiles[0], op.tiles[1]}, x.dim(3)};
  kernel.read = [=](const auto&... place) { return op.patch_element(x, place...); };
  return kernel;
}

/// The transformed patches and their products are several times the size of the image. Here they exist for
/// one block at a time, in scratch memory, as [patch, component, channel].
void convolve_by_blocks(loop::Builder& b, const Group& group, PatchKernel output, const Target& target) {
  const auto &first = group.leading()[0]->value.get<ir::OpCall>(),
             &second = group.leading()[1]->value.get<ir::OpCall>();
  PatchKernel input = input_kernel(ir::decode_attrs<WinogradInput>(first.attrs), group.operands_of(first)[0]);
  Contraction matmul = ir::decode_attrs<PackedMatmul>(second.attrs)
                           .contraction(group.operands_of(second), info_of(group.leading()[1]->var).shape);
  int64_t lanes = target.lanes(DType::F32), components = input.height() * input.side();
  int64_t height = most_tile_rows(ceil_div(matmul.panels.dim(-1)->value, lanes), target);
  int64_t most = height * (matmul.tiling.block_tiles > 0 ? matmul.tiling.block_tiles : 2);
  Expr total = std::exchange(matmul.rows, most), threads = b.cpu_threads();
  Expr blocks = min(ceil_div(ceil_div(total, most), threads) * threads, total);
  EvenSplit patches_of_block(b, total, blocks);
  Expr patches = b.scratch("patches", DType::F32, most * components * input.channels),
       products = b.scratch("products", DType::F32, most * components * output.channels);

  b.parallel(blocks, total * components * input.channels * output.channels / lanes, [&](const Expr& block) {
    Expr start = b.let_index("start", patches_of_block.start(block), total),
         count = b.let_index("count", patches_of_block.length(block), most + 1);
    auto place = [&](const PatchKernel& kernel, const Expr& patch, const Expr& component,
                     const Expr& channel) {
      return (patch * components + component) * kernel.channels + channel;
    };
    auto patch_at = [&](const Expr& number) {
      return unflatten(b.let_index("patch", start + number, total), input.patches);
    };

    b.loop("p", count, [&](const Expr& p) {
      input.write = [&](const Index&, const Expr& row, int64_t column, const Expr& channel, const Expr& value,
                        const Expr& mask) {
        b.store(patches, place(input, p, row * input.side() + column, channel), value, mask);
      };
      input.transform(b, patch_at(p), target);
    });
    matmul.left = [&](const Index& component, const Expr& p, const Index& k) {
      return load(patches, place(input, p, component[0], k[0]));
    };
    matmul.finish = [&](const Index& component, const Expr& p, const Expr& column, const Expr& sums,
                        const Expr& mask) {
      b.store(products, place(output, p, component[0], column), sums, mask);
    };
    b.loop("component", components,
           [&](const Expr& component) { generate_rows(b, matmul, {{component}, 0, count, most}, target); });
    b.loop("p", count, [&](const Expr& p) {
      output.read = [&](const Index&, const Expr& row, const Expr& column, const Expr& channel) {
        return load(products, place(output, p, row * output.side() + column, channel));
      };
      output.transform(b, patch_at(p), target);
    });
  });
}

void require_winograd(const ir::TypeContext& ctx, const WinogradTile& shape, int64_t rank) {
  ctx.require_length(shape.tile.size(), 2, "tile");
  ctx.require_length(shape.taps.size(), 2, "taps");
  for (int64_t axis : {0, 1}) {
    auto is_small = [](int64_t size) { return 1 <= size && size <= 8; };
    if (!is_small(shape.tile[axis]) || !is_small(shape.taps[axis]) ||
        (shape.side(axis) > 1 && finite_points(shape.side(axis)).empty()))
      throw ctx.error("tile + taps - 1 must be 1, 4, 6 or 8");
  }
  ctx.require_dtype(ctx[0].dtype == DType::F32, 0, "f32");
  ctx.require_length(ctx[0].shape.size(), rank, "the operand's shape");
}

Exprs result_size(const ops::Conv& conv, const ops::Value& x, const Ints& taps) {
  return map(iota(0, 2), [&](int64_t axis) {
    return max(conv.before[axis] + x.dim(axis + 1) + conv.after[axis] - taps[axis] + 1, 0);
  });
}

}  // namespace

std::vector<WinogradTile> winograd_tiles(const ops::Conv& conv, const ops::Value& x,
                                         const ops::Value& weights) {
  std::optional<Ints> taps = ir::to_ints(sublist(weights.shape(), 0, 2));
  bool applies = conv.groups == 1 && conv.strides == Ints{1, 1} && conv.dilations == Ints{1, 1};
  if (!applies || !taps || taps == Ints{1, 1} || x.dtype() != DType::F32 ||
      !x.builder().is_constant(weights.atom()))
    return {};
  // The errors of the two axes multiply, so the longest side serves only alone.
  auto tiles_along = [&, longest = contains(*taps, 1) ? 8 : 6](int64_t count) {
    Ints tiles;
    for (int64_t side = 4; side <= longest && count > 1; side += 2) {
      if (side > count) tiles.push_back(side - count + 1);
    }
    return count == 1 ? Ints{1} : tiles;
  };
  std::vector<WinogradTile> shapes;
  for (int64_t down : tiles_along((*taps)[0])) {
    for (int64_t across : tiles_along((*taps)[1])) shapes.push_back({{down, across}, *taps});
  }
  return shapes;
}

std::optional<WinogradTile> choose_winograd_tile(const ops::Conv& conv, const ops::Value& x,
                                                 const ops::Value& weights, const Target& target) {
  // Costs are in multiply-adds: what it takes to transform one component along one axis, and to fetch one
  // weight from memory.
  constexpr double per_transform = 11;
  double per_weight = 4 + target.lanes(DType::F32);
  auto typical = [](const Expr& size) { return static_cast<double>(estimate(size)); };
  double channels = typical(weights.dim(-2)), filters = typical(weights.dim(-1)),
         batch = as_real(x.dim(0)).value_or(1);

  std::optional<WinogradTile> best;
  double least = HUGE_VAL;
  for (const WinogradTile& shape : winograd_tiles(conv, x, weights)) {
    // Deep in a network, a symbolic size is a small fraction of the input's. Guess no less than is usual
    // there.
    Exprs size = map(result_size(conv, x, shape.taps),
                     [](const Expr& side) { return is_const(side) ? side : max(side, 14); });
    double tiles = batch * typical(ceil_div(size[0], shape.tile[0]) * ceil_div(size[1], shape.tile[1]));
    double direct = static_cast<double>(shape.taps[0] * shape.taps[1]) * channels * filters *
                    std::max(batch * typical(product(size)), per_weight);
    double transforms = (contains(shape.taps, 1) ? 1.3 : 2) * per_transform * tiles * (channels + filters);
    double cost = static_cast<double>(shape.components()) *
                  (channels * filters * std::max(tiles, per_weight) + transforms);
    // A small gain is not worth the memory.
    if (cost < std::min(least, 0.8 * direct)) std::tie(best, least) = std::pair(shape, cost);
  }
  return best;
}

ops::Value winograd_conv(const ops::Conv& conv, const ops::Value& x, const ops::Value& weights,
                         const WinogradTile& shape,
                         const std::function<ops::Value(const ops::Value&, const ops::Value&)>& multiply) {
  int64_t components = shape.components(), window = shape.taps[0] * shape.taps[1];
  Expr channels = weights.dim(2), filters = weights.dim(3);
  Exprs size = result_size(conv, x, shape.taps),
        patches = {x.dim(0), ceil_div(size[0], shape.tile[0]), ceil_div(size[1], shape.tile[1])};
  ops::Value transform(x.builder(),
                       ir::make_constant(DType::F32, {components, window},
                                         PatchTransform(shape, &Transforms::weights).elements()));
  ops::Value right = reshape(ops::call("matmul", {transform, reshape(weights, {window, channels * filters})}),
                             {components, channels, filters});
  ops::Value left = ops::call(WinogradInput{shape, conv.before, {patches[1], patches[2]}}, {x});
  // The reshapes and transposes fuse into the matmul.
  ops::Value products =
      multiply(swap_axes(reshape(left, {product(patches), components, channels}), 0, 1), right);
  return ops::call(WinogradOutput{shape, size},
                   {reshape(swap_axes(products, 0, 1), concat(patches, {components, filters}))});
}

ir::TensorInfo WinogradInput::infer(ir::TypeContext& ctx) const {
  require_winograd(ctx, *this, 4);
  ctx.require_length(before.size(), 2, "before");
  ctx.require_length(tiles.size(), 2, "tiles");
  return {DType::F32, {ctx[0].dim(0), tiles[0], tiles[1], components(), ctx[0].dim(3)}};
}

Expr WinogradInput::patch_element(const te::Tensor& x, const Index& patch, const Expr& row,
                                  const Expr& column, const Expr& channel) const {
  return ops::read_or(
      x, {patch[0], patch[1] * tile[0] + row - before[0], patch[2] * tile[1] + column - before[1], channel},
      arith::real(DType::F32, 0));
}

te::Tensor WinogradInput::compute(const te::Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](const Index& i) {
    return PatchTransform(*this, &Transforms::input)
        .component(i[3], [&](const Expr& row, const Expr& column) {
          return patch_element(x[0], i, row, column, i[4]);
        });
  });
}

void WinogradInput::generate(loop::Builder& b, const Group& group, const Target& target) const {
  PatchKernel kernel = input_kernel(*this, group.anchor_operands()[0]);
  kernel.write = [&](const Index& patch, const Expr& row, int64_t column, const Expr& channel,
                     const Expr& value, const Expr& mask) {
    group.finish(b, concat(patch, {row * side(1) + column, channel}), value, mask);
  };
  kernel.transform_all(b, target);
}

ir::TensorInfo WinogradOutput::infer(ir::TypeContext& ctx) const {
  require_winograd(ctx, *this, 5);
  ctx.require_length(size.size(), 2, "size");
  ctx.unify(ctx[0].dim(3), components(), "the numbers of components");
  for (int64_t axis : {0, 1})
    ctx.unify(ctx[0].dim(axis + 1), ceil_div(size[axis], tile[axis]), "the numbers of tiles");
  return {DType::F32, {ctx[0].dim(0), size[0], size[1], ctx[0].dim(4)}};
}

te::Tensor WinogradOutput::compute(const te::Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](const Index& i) {
    return PatchTransform(*this, &Transforms::output)
        .component(i[1] % tile[0] * tile[1] + i[2] % tile[1], [&](const Expr& row, const Expr& column) {
          return x[0]({i[0], i[1] / tile[0], i[2] / tile[1], row * side(1) + column, i[3]});
        });
  });
}

void WinogradOutput::generate(loop::Builder& b, const Group& group, const Target& target) const {
  te::Tensor x = group.anchor_operands()[0];
  PatchKernel kernel{{*this, &Transforms::output}, sublist(x.shape(), 0, 3), x.dim(4)};
  kernel.read = [&](const Index& patch, const Expr& row, const Expr& column, const Expr& channel) {
    return x(concat(patch, {row * side(1) + column, channel}));
  };
  kernel.write = [&](const Index& patch, const Expr& row, int64_t column, const Expr& channel,
                     const Expr& value, const Expr& mask) {
    Index pixel = {patch[0], patch[1] * tile[0] + row, patch[2] * tile[1] + column, channel};
    b.when(pixel[1] < size[0] && pixel[2] < size[1], [&] { group.finish(b, pixel, value, mask); });
  };
  group.leading().empty() ? kernel.transform_all(b, target) : convolve_by_blocks(b, group, kernel, target);
}

bool prefers_blocks_of_patches(const ir::TensorInfo& patches, const ir::TensorInfo& panels,
                               const Target& target) {
  constexpr int64_t many_patches = 64;
  int64_t count = as_int(patches.dim(0)).value_or(1) * estimate(patches.dim(1) * patches.dim(2));
  return count >= many_patches && estimate(panels.count()) * byte_size(panels.dtype) <= 4 * target.l2_bytes;
}

FERRULE_OP(WinogradInput, 1, 1);
FERRULE_OP(WinogradOutput, 1, 1);

}  // namespace ferrule::kernels
