#include "kernels/cpu/packed_ops.h"

#include "arith/rewrite.h"
#include "kernels/cpu/contraction.h"
#include "ops/matmul.h"

namespace ferrule::kernels {
namespace {

/// Checks that the second operand is panels with this many columns.
void require_panels(ir::TypeContext& ctx, const Expr& columns) {
  ctx.require_rank(1, 3);
  ctx.require_dtype(!is_half(ctx[1].dtype), 1, "wider than 16 bits if a float");
  int64_t width = as_int(ctx[1].dim(-1)).value_or(0);
  if (width < 1 || width > 256) throw ctx.error("panels must have a fixed width of 1 to 256");
  ctx.unify(ctx[1].dim(-3), ceil_div(columns, width), "the numbers of panels");
}

/// Infers `plain` for a second operand of shape `unpacked`.
template <class Op>
ir::TensorInfo infer_unpacked(const Op& plain, ir::TypeContext& ctx, const Exprs& unpacked) {
  ir::TypeContext inner({ctx[0], {ctx[1].dtype, unpacked}});
  ir::TensorInfo result = plain.infer(inner);
  for (const ir::Require& check : inner.deferred()) ctx.require(check.condition, "{}", check.message);
  return result;
}

Expr panel_element(const te::Tensor& panels, const Index& batch, const Expr& k, const Expr& column) {
  return panels(concat(batch, {column / panels.dim(-1), k, column % panels.dim(-1)}));
}

template <class T>
std::vector<T> drop_last(const std::vector<T>& items, int64_t count) {
  return sublist(items, 0, std::ssize(items) - count);
}

}  // namespace

ops::Value pack_panels(const ops::Value& matrix, const Target& target) {
  int64_t width = choose_panel_width(matrix.dim(-1), matrix.dtype(), target), last = matrix.rank() - 1;
  Expr panels = ceil_div(matrix.dim(-1), width);
  ops::Value padded = pad_axis(matrix, last, 0, panels * width - matrix.dim(-1));
  return swap_axes(reshape(padded, concat(drop_last(matrix.shape(), 1), {panels, width})), last - 1, last);
}

ir::TensorInfo PackedMatmul::infer(ir::TypeContext& ctx) const {
  ctx.require_length(columns.size(), 1, "columns");
  require_panels(ctx, columns[0]);
  return infer_unpacked(ops::Matmul(), ctx, concat(drop_last(ctx[1].shape, 3), {ctx[1].dim(-2), columns[0]}));
}

te::Tensor PackedMatmul::compute(const te::Tensors& x, const Exprs& result) const {
  te::Tensor unpacked = te::compute(
      concat(drop_last(x[1].shape(), 3), {x[1].dim(-2), columns[0]}),
      [&](const Index& i) { return panel_element(x[1], drop_last(i, 2), i[i.size() - 2], i.back()); });
  return ops::Matmul().compute({x[0], unpacked}, result);
}

void PackedMatmul::generate(loop::Builder& b, const Group& group, const Target& target) const {
  te::Tensors x = group.anchor_operands();
  const te::Tensor &a = x[0], &panels = x[1];
  Exprs outer = drop_last(group.anchor_shape(), 1), panel_batch = drop_last(panels.shape(), 3);
  // The axes along which the panels stay the same all count as rows, which makes one tall matrix of many.
  panel_batch = concat(Exprs(outer.size() - 1 - panel_batch.size(), 1), panel_batch);
  while (!panel_batch.empty() && panel_batch.back() == 1) panel_batch.pop_back();
  Exprs batch = sublist(outer, 0, std::ssize(panel_batch)),
        row_shape = sublist(outer, std::ssize(batch), std::ssize(outer));

  Contraction contraction{batch, product(row_shape), columns[0], {panels.dim(-2)}, {}, panels};
  contraction.position = [&](const Index& i, const Expr& row, const Expr& column) {
    return concat(concat(i, unflatten(row, row_shape)), {column});
  };
  contraction.left = [&](const Index& i, const Expr& row, const Index& k) {
    return a.broadcast(contraction.position(i, row, k[0]), concat(outer, {a.dim(-1)}));
  };
  contraction.panel_batch = [&](Index i) {
    i.resize(outer.size() - 1, 0);
    return te::broadcast_index(drop_last(panels.shape(), 3), i, drop_last(outer, 1));
  };
  generate_contraction(b, contraction, group, target);
}

ops::Conv PackedConv::plain(const Expr& groups) const {
  Exprs none(strides.size(), 0);
  return {{strides, dilations, none, none}, as_int(groups).value_or(0)};
}

ir::TensorInfo PackedConv::infer(ir::TypeContext& ctx) const {
  ctx.require_length(ctx[1].shape.size(), 4, "the shape of the panels");
  ir::TensorInfo result = infer_unpacked(plain(ctx[1].dim(0)), ctx, weights);
  require_panels(ctx, weights.back() / ctx[1].dim(0));
  ctx.unify(ctx[1].dim(2), product(drop_last(weights, 1)), "the depths of the panels and of the weights");
  return result;
}

te::Tensor PackedConv::compute(const te::Tensors& x, const Exprs& result) const {
  Expr filters = weights.back() / x[1].dim(0);
  te::Tensor unpacked = te::compute(weights, [&](const Index& i) {
    return panel_element(x[1], {i.back() / filters}, flatten(drop_last(i, 1), drop_last(weights, 1)),
                         i.back() % filters);
  });
  return plain(x[1].dim(0)).compute({x[0], unpacked}, result);
}

/// Each output pixel is a row, and the window's elements are read where they lie.
void PackedConv::generate(loop::Builder& b, const Group& group, const Target& target) const {
  te::Tensors x = group.anchor_operands();
  Expr groups = x[1].dim(0), channels = weights[weights.size() - 2], filters = weights.back() / groups;
  Exprs pixels = drop_last(group.anchor_shape(), 1), taps = drop_last(weights, 1);
  // Without groups or gaps, a whole row of the window is contiguous.
  bool whole_rows = groups == 1 && dilations.back() == 1;
  Exprs depth = whole_rows ? concat(drop_last(taps, 2), {taps[taps.size() - 2] * channels}) : taps;

  Contraction contraction{{groups}, product(pixels), filters, depth, {}, x[1]};
  contraction.position = [&](const Index& i, const Expr& row, const Expr& column) {
    return concat(unflatten(row, pixels), {i[0] * filters + column});
  };
  contraction.left = [&](const Index& i, const Expr& row, Index k) {
    if (whole_rows) k = concat(drop_last(k, 1), {k.back() / channels, k.back() % channels});
    return x[0](plain(groups).source(concat(unflatten(row, pixels), {i[0] * channels + k.back()}), k));
  };
  contraction.panel_batch = [](const Index& i) { return i; };
  generate_contraction(b, contraction, group, target);
}

FERRULE_OP(PackedMatmul, 2, 2);
FERRULE_OP(PackedConv, 2, 2);

}  // namespace ferrule::kernels
