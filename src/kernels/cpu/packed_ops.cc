#include "kernels/cpu/packed_ops.h"

#include "arith/rewrite.h"
#include "kernels/cpu/image_band.h"
#include "kernels/cpu/matrix_tile.h"
#include "kernels/cpu/softmax_chain.h"
#include "kernels/cpu/split_rows.h"
#include "ops/core/matmul.h"

namespace ferrule::kernels {
namespace {

template <class T>
std::vector<T> drop_last(const std::vector<T>& items, int64_t count) {
  return sublist(items, 0, std::ssize(items) - count);
}

/// Infers `plain` for a second operand of shape `unpacked`.
template <class Op>
ir::TensorInfo infer_unpacked(const Packed& op, const Op& plain, ir::TypeContext& ctx,
                              const Exprs& unpacked) {
  return ctx.infer_as(plain, {{op.sum_of(ctx[0].dtype), ctx[0].shape}, {op.sum_of(ctx[1].dtype), unpacked}});
}

/// Undefined if there is none.
Expr centre_among(const te::Tensors& x) { return x.size() > 2 ? te::inline_reads(x[2](Index())) : Expr(); }

te::Tensor left_terms(const Packed& op, const te::Tensors& x) {
  return te::compute(x[0].shape(), [&](const Index& i) {
    Expr term = cast(op.sum_of(x[0].dtype()), x[0](i));
    return x.size() > 2 ? term - centre_among(x) : term;
  });
}

Expr right_term(const Packed& op, const te::Tensors& x, const Index& batch, const Expr& k,
                const Expr& column) {
  Expr width = x[1].dim(-1) / op.interleave;
  Expr term = cast(op.sum_of(x[1].dtype()),
                   x[1](concat(batch, {column / width, k / op.interleave,
                                       column % width * op.interleave + k % op.interleave})));
  return x.size() > 2 ? term - SplitRows::lift : term;
}

/// `run` is how many terms follow one another in the first operand.
void require_steps(const Packed& op, ir::TypeContext& ctx, const Expr& run) {
  ctx.require(eq(run % op.interleave, 0),
              "the terms that follow one another must be a multiple of interleave");
  bool is_split = ctx.operands().size() > 2;
  if (!is_split && !op.in_pairs) return;
  if (!op.in_pairs || op.interleave != 4) throw ctx.error("bytes must be taken in pairs, and 4 to a step");
  ctx.require_dtype(ctx[1].dtype == (is_split ? DType::U8 : DType::I8), 1, is_split ? "u8" : "i8");
  if (!is_split) return ctx.require_dtype(ctx[0].dtype == DType::U8, 0, "u8");
  if (ctx[2].dtype != DType::I32 || ctx[2].rank() != 0 || !is_const(run))
    throw ctx.error("a centre must be an i32 scalar, and needs a fixed depth");
}

void require_depth(const Packed& op, ir::TypeContext& ctx, const Expr& depth) {
  ctx.unify(ctx[1].dim(-2), steps_in_panel(depth, op), "the steps of the panels and of the sums");
}

/// `position` is where an element of the contraction lies in the anchor's result.
void end_in_epilogue(
    loop::Builder& b, Contraction& contraction, const Group& group,
    const std::function<Index(const Index& batch, const Expr& row, const Expr& column)>& position) {
  using enum Contraction::Portion;
  contraction.portion = group.turned_from() ? Column : group.transposes() ? Vector : Panel;
  contraction.finish = [=, &b, &group](const Index& i, const Expr& row, const Expr& column, const Expr& sums,
                                       const Expr& mask) {
    group.finish(b, position(i, row, column), sums, mask);
  };
  contraction.touched = [=, &group](const auto&... element) { return group.touched(position(element...)); };
}

}  // namespace

void require_panels(const Packed& op, ir::TypeContext& ctx, size_t operand, const Expr& columns) {
  ctx.require_rank(operand, 3);
  ctx.require_dtype(!is_half(ctx[operand].dtype) || op.interleave > 1, operand,
                    "wider than 16 bits if a float");
  int64_t step_bytes = op.in_squares ? 8 : 4;
  for (size_t i = 0; i < 2 && op.interleave != 1 && !op.in_lanes; ++i) {
    DType dtype = ctx[i].dtype;
    ctx.require_dtype((is_integer(dtype) || dtype == DType::BF16) && op.interleave > 1 &&
                          step_bytes / byte_size(dtype) == op.interleave,
                      i, fmt::format("an integer or a bf16, of {} / interleave bytes", step_bytes));
  }
  int64_t length = as_int(ctx[operand].dim(-1)).value_or(0), width = length / op.interleave;
  if (width < 1 || width > 256 || length % op.interleave != 0)
    throw ctx.error("panels must have a fixed width of 1 to 256");
  bool suits_matrices = width % loop::Tiles::side == 0 && !op.in_pairs &&
                        (ctx[1].dtype == DType::I8 || ctx[1].dtype == DType::BF16) && op.interleave > 1;
  if (op.by_matrices && !suits_matrices)
    throw ctx.error("a matrix unit takes panels of i8 or bf16, in whole 16 columns");
  if (op.in_squares && (op.interleave == 1 || op.in_pairs || op.by_matrices || width % 4 != 0))
    throw ctx.error("squares take plain panels of narrow numbers, in whole 4 columns");
  bool suits_lanes = (op.interleave == 2 || op.interleave == 4) && !op.in_pairs && !op.in_squares &&
                     !op.by_matrices && ctx[0].dtype == DType::F32 && ctx[operand].dtype == DType::F32;
  if (op.in_lanes && !suits_lanes) throw ctx.error("terms in lanes must be plain f32, and 2 or 4 to a step");
  ctx.unify(ctx[operand].dim(-3), ceil_div(columns, width), "the numbers of panels");
}

ops::Value pack_panels(const ops::Value& matrix, int64_t width, int64_t interleave) {
  int64_t depth_axis = matrix.rank() - 2;
  Expr panels = ceil_div(matrix.dim(-1), width), steps = matrix.dim(-2) / interleave;
  Exprs batch = drop_last(matrix.shape(), 2);
  ops::Value padded = pad_axis(matrix, depth_axis + 1, 0, panels * width - matrix.dim(-1));
  if (interleave > 1)
    padded = swap_axes(reshape(padded, concat(batch, {steps, interleave, panels * width})), depth_axis + 1,
                       depth_axis + 2);
  return swap_axes(reshape(padded, concat(batch, {steps, panels, width * interleave})), depth_axis,
                   depth_axis + 1);
}

bool has_own_panels(const Link& link) {
  return ir::match<PackedMatmul>(link.call) &&
         drop_last(link.operand(1).shape, 3) == drop_last(link.result.shape, 2);
}

Index position_in(const Exprs& result, const Index& batch, const Expr& row, const Expr& column) {
  return concat(concat(batch, unflatten(row, sublist(result, std::ssize(batch), std::ssize(result) - 1))),
                {column});
}

ir::TensorInfo PackedMatmul::infer(ir::TypeContext& ctx) const {
  ctx.require_length(columns.size(), 1, "columns");
  require_panels(*this, ctx, 1, columns[0]);
  ctx.require_rank(0, 1);
  require_steps(*this, ctx, ctx[0].dim(-1));
  require_depth(*this, ctx, ctx[0].dim(-1));
  return infer_unpacked(*this, ops::Matmul(), ctx,
                        concat(drop_last(ctx[1].shape, 3), {ctx[0].dim(-1), columns[0]}));
}

te::Tensor PackedMatmul::compute(const te::Tensors& x, const Exprs& result) const {
  te::Tensor unpacked = te::compute(
      concat(drop_last(x[1].shape(), 3), {x[0].dim(-1), columns[0]}),
      [&](const Index& i) { return right_term(*this, x, drop_last(i, 2), i[i.size() - 2], i.back()); });
  return ops::Matmul().compute({left_terms(*this, x), unpacked}, result);
}

Contraction PackedMatmul::contraction(const te::Tensors& x, const Exprs& result, size_t least_batch) const {
  const te::Tensor &a = x[0], &panels = x[1];
  Exprs outer = drop_last(result, 1), panel_batch = drop_last(panels.shape(), 3);
  // The axes along which the panels stay the same all count as rows, which makes one tall matrix of many.
  panel_batch = concat(Exprs(outer.size() - 1 - panel_batch.size(), 1), panel_batch);
  while (panel_batch.size() > least_batch && panel_batch.back() == 1) panel_batch.pop_back();
  Exprs batch = sublist(outer, 0, std::ssize(panel_batch));
  Expr rows = product(sublist(outer, std::ssize(batch), std::ssize(outer)));

  Contraction contraction{batch,  rows,  columns[0], {by_matrices ? a.dim(-1) : panels.dim(-2) * interleave},
                          panels, *this, *this};
  contraction.centre = centre_among(x);
  contraction.left = [=](const Index& i, const Expr& row, const Index& k) {
    return a.broadcast(position_in(result, i, row, k[0]), concat(outer, {a.dim(-1)}));
  };
  contraction.panel_batch = [=](Index i) {
    i.resize(outer.size() - 1, 0);
    return te::broadcast_index(drop_last(panels.shape(), 3), i, drop_last(outer, 1));
  };
  return contraction;
}

void PackedMatmul::generate(loop::Builder& b, const Group& group, const Target& target) const {
  Contraction product =
      contraction(group.anchor_operands(), group.anchor_shape(), group.turned_from().value_or(0));
  end_in_epilogue(b, product, group, std::bind_front(position_in, group.anchor_shape()));
  if (!group.leading().empty()) compute_scores_by_block(b, product, group, target);
  generate_contraction(b, product, target);
}

Inlining PackedMatmul::left_inlining(const ir::OpCall& /*call*/, const Target& target) const {
  // With more, several tasks would share each block of rows.
  constexpr int64_t few_columns = 128;
  return is_true(columns[0] <= target.large(few_columns)) ? Inlining::Everything : Inlining::Layout;
}

ir::TensorInfo PackingMatmul::infer(ir::TypeContext& ctx) const {
  ctx.require_length(ctx[1].shape.size(), 2, "the shape of the matrix");
  ctx.require_dtype(is_float(ctx[1].dtype) && !is_half(ctx[1].dtype), 1, "f32 or f64");
  if (width < 1 || width > 256) throw ctx.error("panels must have a width of 1 to 256");
  ir::TensorInfo matrix = ctx[1];
  if (is_turned) std::ranges::reverse(matrix.shape);
  return ctx.infer_as(ops::Matmul(), {ctx[0], matrix});
}

te::Tensors PackingMatmul::with_panels(const te::Tensors& x, const Exprs& result) const {
  const Expr& columns = result.back();
  auto element = [&](const Index& i) {
    Expr column = i[0] * width + i[2];
    if (columns % width == 0) return x[1](is_turned ? Index{column, i[1]} : Index{i[1], column});
    // Either way, a whole vector comes in one load.
    if (is_turned) return x[1]({min(column, columns - 1), i[1]});
    return if_then_else(column < columns, x[1]({i[1], column}), arith::integer(x[1].dtype(), 0));
  };
  return {x[0], te::compute({ceil_div(columns, width), x[0].dim(-1), width}, element)};
}

te::Tensor PackingMatmul::compute(const te::Tensors& x, const Exprs& result) const {
  return packed(result).compute(with_panels(x, result), result);
}

void PackingMatmul::generate(loop::Builder& b, const Group& group, const Target& target) const {
  Exprs result = group.anchor_shape();
  Contraction product = packed(result).contraction(with_panels(group.anchor_operands(), result), result,
                                                   group.turned_from().value_or(0));
  product.storage = is_turned ? Contraction::Storage::Columns : Contraction::Storage::Rows;
  end_in_epilogue(b, product, group, std::bind_front(position_in, result));
  generate_contraction(b, product, target);
}

ops::Conv PackedConv::plain(const Expr& groups) const {
  Exprs none(strides.size(), 0);
  return {{strides, dilations, none, none}, as_int(groups).value_or(0)};
}

ir::TensorInfo PackedConv::infer(ir::TypeContext& ctx) const {
  ctx.require_length(ctx[1].shape.size(), 4, "the shape of the panels");
  ir::TensorInfo result = infer_unpacked(*this, plain(ctx[1].dim(0)), ctx, weights);
  require_panels(*this, ctx, 1, weights.back() / ctx[1].dim(0));
  Expr taps = reads_whole_rows(ctx[1].dim(0)) ? weights[weights.size() - 3] : 1;
  require_steps(*this, ctx, taps * weights[weights.size() - 2]);
  require_depth(*this, ctx, product(drop_last(weights, 1)));
  return result;
}

te::Tensor PackedConv::compute(const te::Tensors& x, const Exprs& result) const {
  Expr filters = weights.back() / x[1].dim(0);
  te::Tensor unpacked = te::compute(weights, [&](const Index& i) {
    return right_term(*this, x, {i.back() / filters}, flatten(drop_last(i, 1), drop_last(weights, 1)),
                      i.back() % filters);
  });
  return plain(x[1].dim(0)).compute({left_terms(*this, x), unpacked}, result);
}

/// Each output pixel is a row, and the window's elements are read where they lie.
void PackedConv::generate(loop::Builder& b, const Group& group, const Target& target) const {
  te::Tensors x = group.anchor_operands();
  Expr groups = x[1].dim(0), channels = weights[weights.size() - 2], filters = weights.back() / groups;
  Exprs pixels = drop_last(group.anchor_shape(), 1), taps = drop_last(weights, 1);
  bool whole_rows = reads_whole_rows(groups);
  Exprs depth = whole_rows ? concat(drop_last(taps, 2), {taps[taps.size() - 2] * channels}) : taps;

  // The rows of a turned result stop at the end of each image.
  int64_t leading = group.turned_from().value_or(0);
  Exprs rows = sublist(pixels, leading, std::ssize(pixels));
  auto pixel = [&](const Index& i, const Expr& row) { return concat(drop_last(i, 1), unflatten(row, rows)); };

  Contraction contraction{
      concat(sublist(pixels, 0, leading), {groups}), product(rows), filters, depth, x[1], *this, *this};
  contraction.centre = centre_among(x);
  contraction.row_shape = rows;
  contraction.batch_shares_rows =
      groups != 1 && is_true(filters < cache_line) &&
      estimate(product(x[1].shape())) * byte_size(x[1].dtype()) <= target.l2_bytes;
  contraction.panel_batch = [](const Index& i) { return Index{i.back()}; };

  ImageBand band(b, x[0], plain(groups), weights, group.anchor_shape(), target);
  bool is_computed = computes_image(group, target);
  if (is_computed) {
    contraction.prepared_rows = band.pixels_per_block();
    contraction.lookahead = &band.lookahead();
    contraction.prepare = [&](const RowBlock& block) {
      band.compute(pixel(block.batch, block.first), pixel(block.batch, block.first + block.count - 1),
                   block.most);
    };
  }
  contraction.left = [&](const Index& i, const Expr& row, Index k) {
    if (whole_rows) k = concat(drop_last(k, 1), {k.back() / channels, k.back() % channels});
    Index source = plain(groups).source(concat(pixel(i, row), {i.back() * channels + k.back()}), k);
    return is_computed ? band(source) : x[0](source);
  };
  end_in_epilogue(b, contraction, group, [&](const Index& i, const Expr& row, const Expr& column) {
    return concat(pixel(i, row), {i.back() * filters + column});
  });
  generate_contraction(b, contraction, target);
}

bool PackedConv::computes_image(const Group& group, const Target& /*target*/) {
  return !group.anchor_operands()[0].definition().buffer.defined();
}

// Each band goes through all the panels, so they must stay in the cache. Each thread fetches them all, which
// pays only if they are smaller than the image. And threads would each compute most of an image with few
// lines.
Inlining PackedConv::left_inlining(const ir::OpCall& call, const Target& target) const {
  ir::TensorInfo image = info_of(call.args[0]), panels = info_of(call.args[1]);
  int64_t most_weights = std::min(estimate(image.count()), target.l2_bytes / 2 / byte_size(image.dtype));
  constexpr int64_t fewest_lines = 8;
  bool pays = panels.dim(0) == 1 && !is_true(image.dim(1) < fewest_lines * strides[0]) &&
              estimate(product(weights)) <= most_weights;
  return pays ? Inlining::Everything : Inlining::Nothing;
}

FERRULE_OP(PackedMatmul, 2, 3);
FERRULE_OP(PackingMatmul, 2, 2);
FERRULE_OP(PackedConv, 2, 3);

}  // namespace ferrule::kernels
