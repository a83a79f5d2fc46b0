#include "kernels/cpu/winograd.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "arith/rewrite.h"
#include "kernels/cpu/winograd_weights.h"
#include "ops/arrange.h"
#include "ops/core/at_load.h"
#include "ops/core/layout.h"

namespace ferrule::kernels {
namespace {

void require_direct_operands(ir::TypeContext& ctx, const WinogradOutput& op) {
  if (ctx.operands().size() < 3) throw ctx.error("the image must come with the weights");
  ctx.require_dtype(ctx.common_dtype() == DType::F32, 0, "f32");
  ctx.require_length(op.before.size(), 2, "before");
  ctx.require_length(ctx[1].shape.size(), 4, "the shape of the image");
  ctx.require_length(ctx[2].shape.size(), 3, "the shape of the panels");
  ctx.unify(ctx[1].dim(0), ctx[0].dim(0), "the batches");
  ctx.unify(ctx[2].dim(1), ctx[1].dim(3) * op.window(), "the depths of the panels and of the window");
  require_panels(Packed(), ctx, 2, ctx[0].dim(4));
}

Exprs result_size(const ops::Conv& conv, const ops::Value& x, const Ints& taps) {
  return map(iota(0, 2), [&](int64_t axis) {
    return max(conv.before[axis] + x.dim(axis + 1) + conv.after[axis] - taps[axis] + 1, 0);
  });
}

/// How many channels `WinogradProducts` should take at a time. It is 0 where so many patches share the
/// weights that they had better be transformed once and for all.
int64_t chunk_for(const Expr& patches, const ops::Value& weights, const WinogradTile& shape,
                  const Target& target) {
  // Their weights, plain and transformed, just fit the nearest cache.
  int64_t most_steps = target.vector_bytes == 64 ? 16 : 32;
  int64_t interleave = shape.terms().interleave,
          chunk = std::gcd(weights.dim(2)->value, most_steps * interleave);
  bool are_few = is_const(patches) && 0 < patches->value && patches->value <= WinogradProducts::most_patches;
  return are_few && chunk >= target.large(16) * interleave ? chunk : 0;
}

/// The top bits of a multiple of the divisor are lost, as many as it has factors of 2.
int spent_bits(const WinogradTile& shape) { return std::countr_zero(static_cast<uint64_t>(shape.divisor())); }

bool stays_exact(const WinogradTile& shape, const IntegerBounds& bounds) {
  return shape.transform(&ToomCook::input).reach(bounds.image) <= INT16_MAX &&
         shape.transform(&ToomCook::weights).reach(bounds.weights) <= INT16_MAX &&
         bounds.largest_sum <= INT32_MAX >> spent_bits(shape);
}

ops::Value divide_exactly(const ops::Value& multiples, const WinogradTile& shape) {
  // Each of Newton's steps doubles the bits in which this is the inverse.
  auto odd = static_cast<uint32_t>(shape.divisor() >> spent_bits(shape)), inverse = odd;
  while (odd * inverse != 1) inverse *= 2 - odd * inverse;
  return ops::call("shr", {multiples * multiples.scalar(arith::integer(DType::I32, inverse)),
                           multiples.scalar(Expr(spent_bits(shape)))});
}

}  // namespace

void WinogradTile::require_operand(const ir::TypeContext& ctx, int64_t rank, DType if_exact) const {
  ctx.require_length(tile.size(), 2, "tile");
  ctx.require_length(taps.size(), 2, "taps");
  for (int64_t axis : {0, 1}) {
    auto is_small = [](int64_t size) { return 1 <= size && size <= 8; };
    if (!is_small(tile[axis]) || !is_small(taps[axis]) || !ToomCook::offers(side(axis), is_exact))
      throw ctx.error("tile + taps - 1 must be 1, 4, {}", is_exact ? "5 or 6" : "6 or 8");
  }
  DType dtype = is_exact ? if_exact : DType::F32;
  ctx.require_dtype(ctx[0].dtype == dtype, 0, to_string(dtype));
  ctx.require_length(ctx[0].shape.size(), rank, "the operand's shape");
}

Expr WinogradTile::patch_element(const te::Tensor& x, const Exprs& before, const Index& patch,
                                 const Expr& row, const Expr& column, const Expr& channel) const {
  return ops::read_or(
      x, {patch[0], patch[1] * tile[0] + row - before[0], patch[2] * tile[1] + column - before[1], channel},
      arith::real(x.dtype(), 0));
}

std::vector<WinogradTile> winograd_tiles(const ops::Conv& conv, const ops::Value& x,
                                         const ops::Value& weights,
                                         const std::optional<IntegerBounds>& bounds) {
  std::optional<Ints> taps = ir::to_ints(sublist(weights.shape(), 0, 2));
  bool applies = conv.groups == 1 && conv.strides == Ints{1, 1} && conv.dilations == Ints{1, 1};
  if (!applies || !taps || taps == Ints{1, 1} || x.dtype() != (bounds ? DType::I16 : DType::F32) ||
      !x.builder().is_constant(weights.atom()))
    return {};
  // The errors of the two axes multiply, so the longest side serves only alone. For three taps it would
  // double the error to save a tenth of the products. Along a sequence even a side of 6 doubles that of a
  // speech synthesiser.
  int64_t longest = 6;
  if (contains(*taps, 1) && std::ranges::max(*taps) > 3) {
    longest = 8;
  } else if (x.dim(1) == 1 && !bounds) {
    longest = 4;
  }
  auto tiles_along = [&](int64_t count) {
    Ints tiles;
    for (int64_t side = 4; side <= longest && count > 1; ++side) {
      if (side > count && ToomCook::offers(side, bounds.has_value())) tiles.push_back(side - count + 1);
    }
    return count == 1 ? Ints{1} : tiles;
  };
  std::vector<WinogradTile> shapes;
  for (int64_t down : tiles_along((*taps)[0])) {
    for (int64_t across : tiles_along((*taps)[1]))
      shapes.push_back({{down, across}, *taps, bounds.has_value()});
  }
  if (bounds) std::erase_if(shapes, [&](const WinogradTile& shape) { return !stays_exact(shape, *bounds); });
  return shapes;
}

std::optional<WinogradTile> choose_winograd_tile(const std::vector<WinogradTile>& tiles,
                                                 const ops::Conv& conv, const ops::Value& x,
                                                 const ops::Value& weights, double direct_cost,
                                                 const Target& target) {
  // Costs are in multiply-adds: what it takes to transform one component along one axis, to transform a
  // weight, and to fetch one from memory. A tile with fewer rows than `fewest_rows` waits for its sums.
  constexpr double per_transform = 11, per_weight_transform = 4, fewest_rows = 4;
  double per_weight = 4 + target.lanes(DType::F32);
  auto typical = [](const Expr& size) { return static_cast<double>(estimate(size)); };
  auto shrinkage = static_cast<double>(target.shrinkage);
  double channels = typical(weights.dim(-2)) * shrinkage, filters = typical(weights.dim(-1)) * shrinkage,
         batch = as_real(x.dim(0)).value_or(1) * shrinkage;

  std::optional<WinogradTile> best;
  double least = HUGE_VAL;
  for (const WinogradTile& shape : tiles) {
    // Deep in a network, a symbolic size is a small fraction of the input's. Guess no less than is usual
    // there.
    Exprs size = map(result_size(conv, x, shape.taps),
                     [](const Expr& side) { return is_const(side) ? side : max(side, 14); });
    Expr in_each_image = ceil_div(size[0], shape.tile[0]) * ceil_div(size[1], shape.tile[1]);
    double patches = batch * typical(in_each_image);
    double direct = direct_cost * typical(shape.window()) * channels * filters *
                    std::max(batch * typical(product(size)), per_weight);
    double transforms = (contains(shape.taps, 1) ? 1.3 : 2) * per_transform * patches * (channels + filters);
    bool takes_memory = chunk_for(x.dim(0) * in_each_image, weights, shape, target) == 0;
    double for_each_weight =
        takes_memory ? std::max(patches, per_weight)
                     : std::max(std::max(patches, fewest_rows) + per_weight_transform,
                                per_weight * typical(shape.window()) / typical(shape.components()));
    double cost =
        static_cast<double>(shape.components()) * (channels * filters * for_each_weight + transforms);
    // A small gain is worth neither the rounding nor the memory.
    double rank = takes_memory ? 1.2 * cost : cost;
    if (cost < 0.8 * direct && rank < least) std::tie(best, least) = std::pair(shape, rank);
  }
  return best;
}

ops::Value winograd_conv(const ops::Conv& conv, const ops::Value& x, const ops::Value& weights,
                         const WinogradTile& shape, const WinogradOptions& options, const Target& target) {
  int64_t components = shape.components();
  Exprs size = result_size(conv, x, shape.taps),
        patches = {x.dim(0), ceil_div(size[0], shape.tile[0]), ceil_div(size[1], shape.tile[1])};
  Expr count = product(patches), channels = x.dim(3), filters = weights.dim(3);
  int64_t chunk = chunk_for(count, weights, shape, target);
  Choices choices = options.choices;
  if (chunk > 0 && choices.panel_vectors < 1) choices.panel_vectors = 2;  // Each panel is a task.
  Terms terms = shape.terms();
  if (!shape.is_exact && choices.panel_vectors < 1) {
    auto depth = [&](int64_t step) { return channels % step == 0 ? as_int(channels) : std::nullopt; };
    terms = terms_for_floats(filters, depth, target);
  }
  int64_t width = panel_width(filters, DType::F32, target, terms, choices);
  ops::Value panels = options.pack(with_taps_together(weights, shape.terms().interleave), width);
  ops::Value left = ops::call(WinogradInput{shape, conv.before, {patches[1], patches[2]}}, {x}), products;
  // The reshapes and transposes fuse into the kernels before them, or into the matmul.
  if (chunk > 0) {
    left = transpose(reshape(left, {count, components, channels / chunk, chunk}), {2, 1, 0, 3});
    products = ops::call(WinogradProducts{shape, {filters}}, {left, panels});
  } else {
    ops::Value factors(x.builder(),
                       ir::make_constant(x.dtype(), {components, shape.window()},
                                         shape.transform(&ToomCook::weights).elements(x.dtype())));
    if (options.prepares_at_load) factors = call(ops::AtLoad{}, {factors});
    ops::Value right = ops::call(WinogradWeights{}, {factors, panels});
    if (terms.in_lanes) right = pack_panels(drop_axes(right, {1}), width, terms.interleave);
    products = ops::call(PackedMatmul{{choices, terms}, {filters}},
                         {swap_axes(reshape(left, {count, components, channels}), 0, 1), right});
  }
  products = reshape(swap_axes(products, 0, 1), concat(patches, {components, filters}));
  WinogradOutput output{shape, size, conv.before};
  return shape.is_exact ? divide_exactly(ops::call(output, {products}), shape)
                        : ops::call(output, {products, x, panels});
}

ir::TensorInfo WinogradInput::infer(ir::TypeContext& ctx) const {
  require_operand(ctx, 4, DType::I16);
  ctx.require_length(before.size(), 2, "before");
  ctx.require_length(tiles.size(), 2, "tiles");
  return {ctx[0].dtype, {ctx[0].dim(0), tiles[0], tiles[1], components(), ctx[0].dim(3)}};
}

te::Tensor WinogradInput::compute(const te::Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](const Index& i) {
    return transform(&ToomCook::input)
        .component(x[0].dtype(), i[3], [&](const Expr& row, const Expr& column) {
          return patch_element(x[0], before, i, row, column, i[4]);
        });
  });
}

ir::TensorInfo WinogradOutput::infer(ir::TypeContext& ctx) const {
  require_operand(ctx, 5, DType::I32);
  ctx.require_length(size.size(), 2, "size");
  ctx.unify(ctx[0].dim(3), components(), "the numbers of components");
  for (int64_t axis : {0, 1})
    ctx.unify(ctx[0].dim(axis + 1), ceil_div(size[axis], tile[axis]), "the numbers of tiles");
  if (ctx.operands().size() > 1) require_direct_operands(ctx, *this);
  return {ctx[0].dtype, {ctx[0].dim(0), size[0], size[1], ctx[0].dim(4)}};
}

te::Tensor WinogradOutput::compute(const te::Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](const Index& i) {
    return transform(&ToomCook::output)
        .component(x[0].dtype(), i[1] % tile[0] * tile[1] + i[2] % tile[1],
                   [&](const Expr& row, const Expr& column) {
                     return x[0]({i[0], i[1] / tile[0], i[2] / tile[1], row * side(1) + column, i[3]});
                   });
  });
}

Chain find_winograd_chain(const Link& first, const FollowChain& follow, const Target& target) {
  if (!ir::match<WinogradInput>(first.call)) return {};
  auto reshapes_or_swaps = [](const Link& link, bool is_only_way) {
    std::optional<ops::Transpose> swap = ir::match<ops::Transpose>(link.call);
    return is_only_way &&
           (swap ? swap->order == Ints{1, 0, 2} : ir::match<ops::Reshape>(link.call).has_value());
  };
  // The transform, a reshape, a swap and the matmul; then the matmul, a swap, a reshape and the transform.
  std::vector<Link> in = follow(first, reshapes_or_swaps);
  if (in.size() != 4 || !ir::match<ops::Transpose>(in[2].call) || !has_own_panels(in[3])) return {};
  const Link& matmul = in[3];
  std::vector<Link> out = follow(matmul, reshapes_or_swaps);
  if (out.size() != 4 || !ir::match<ops::Transpose>(out[1].call) || !ir::match<WinogradOutput>(out[3].call))
    return {};
  const ir::TensorInfo& patches = first.result;
  bool is_by_component =
      patches.dim(3) != 1 &&
      in[1].result.shape == Exprs{product(sublist(patches.shape, 0, 3)), patches.dim(3), patches.dim(4)} &&
      out[2].result.shape == with_entry(patches.shape, 4, matmul.result.dim(-1));

  // Each block reads all the panels.
  constexpr int64_t many_patches = 64;
  int64_t count = as_int(patches.dim(0)).value_or(1) * estimate(patches.dim(1) * patches.dim(2));
  bool pays = count >= target.large(many_patches) &&
              estimate(matmul.operand(1).count()) * byte_size(patches.dtype) <= 4 * target.l2_bytes;
  return is_by_component && pays ? Chain{concat(sublist(in, 0, 3), out)} : Chain();
}

FERRULE_OP(WinogradInput, 1, 1);
FERRULE_OP(WinogradOutput, 1, 3);

}  // namespace ferrule::kernels
