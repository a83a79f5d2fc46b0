#include "ops/core/indexing.h"

#include "arith/rewrite.h"

namespace ferrule::ops {
namespace {

void require_indices(const TypeContext& ctx) {
  ctx.require_dtype(is_signed(ctx[1].dtype), 1, "a signed integer");
}

}  // namespace

Index coordinates_in(const Tensor& indices, const Index& position, const Exprs& extents, int64_t status) {
  return map(iota(0, indices.dim(-1)->value),
             [&](int64_t k) { return data_index(indices(concat(position, {k})), extents[k], status); });
}

TensorInfo Take::infer(TypeContext& ctx) const {
  require_indices(ctx);
  ctx.require_axis(axis, ctx[0].rank());
  const Exprs& shape = ctx[0].shape;
  return {ctx[0].dtype,
          concat(concat(sublist(shape, 0, axis), ctx[1].shape), sublist(shape, axis + 1, ctx[0].rank()))};
}

Tensor Take::compute(const Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](const Index& i) {
    int64_t after = axis + x[1].rank();
    Expr chosen = data_index(x[1](sublist(i, axis, after)), x[0].dim(axis));
    return x[0](concat(concat(sublist(i, 0, axis), {chosen}), sublist(i, after, std::ssize(i))));
  });
}

TensorInfo TakeAlong::infer(TypeContext& ctx) const {
  require_indices(ctx);
  ctx.require_axis(axis, ctx[0].rank());
  if (ctx[1].rank() != ctx[0].rank()) throw ctx.error("ranks differ: {} vs {}", ctx[0].rank(), ctx[1].rank());
  for (int64_t i = 0; i < ctx[0].rank(); ++i) {
    if (i != axis)
      ctx.require(ctx[1].dim(i) <= ctx[0].dim(i), "the indices are longer than the data along axis {}", i);
  }
  return {ctx[0].dtype, ctx[1].shape};
}

Tensor TakeAlong::compute(const Tensors& x, const Exprs& result) const {
  return te::compute(
      result, [&](const Index& i) { return x[0](with_entry(i, axis, data_index(x[1](i), x[0].dim(axis)))); });
}

TensorInfo GatherNd::infer(TypeContext& ctx) const {
  require_indices(ctx);
  ctx.require_axis(batch, ctx[1].rank());
  int64_t depth = as_int(ctx[1].dim(-1)).value_or(-1);
  if (depth < 0 || batch + depth > ctx[0].rank()) {
    throw Error(depth < 0 ? ErrorKind::Unsupported : ErrorKind::Value,
                "the last axis of the indices must have a fixed size of at most {}", ctx[0].rank() - batch);
  }
  for (int64_t i = 0; i < batch; ++i) ctx.unify(ctx[0].dim(i), ctx[1].dim(i), "the batch sizes");
  return {ctx[0].dtype, concat(sublist(ctx[1].shape, 0, ctx[1].rank() - 1),
                               sublist(ctx[0].shape, batch + depth, ctx[0].rank()))};
}

Tensor GatherNd::compute(const Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](const Index& i) {
    int64_t leading = x[1].rank() - 1;
    Index chosen = coordinates_in(x[1], sublist(i, 0, leading), sublist(x[0].shape(), batch, x[0].rank()));
    return x[0](concat(concat(sublist(i, 0, batch), chosen), sublist(i, leading, std::ssize(i))));
  });
}

Ints ScatterNd::order_of_axes(int64_t rank) const {
  Ints others = iota(0, rank);
  std::erase_if(others, [&](int64_t axis) { return contains(axes, axis); });
  return concat(axes, others);
}

TensorInfo ScatterNd::infer(TypeContext& ctx) const {
  if (!combine.empty()) combiner_named(combine);
  Ints order = order_of_axes(ctx[0].rank());
  if (std::ssize(order) != ctx[0].rank())
    throw ctx.error("{} are not distinct axes of the data", bracketed(axes));
  TypeContext gathering({{ctx[0].dtype, permuted(ctx[0].shape, order)}, ctx[1]});
  TensorInfo updates = GatherNd().infer(gathering);
  if (!axes.empty()) ctx.require_length(axes.size(), ctx[1].dim(-1)->value, "axes");
  ctx.require_dtype(ctx[2].dtype == updates.dtype, 2, to_string(updates.dtype));
  if (ctx[2].rank() != updates.rank())
    throw ctx.error("the updates must have shape {}", bracketed(updates.shape));
  for (int64_t i = 0; i < updates.rank(); ++i)
    ctx.unify(ctx[2].dim(i), updates.dim(i), "the sizes of the updates and of their places");
  return ctx[0];
}

void ScatterNd::update(loop::Builder& b, const Expr& out, const Expr& offset, const Expr& value,
                       const Expr& mask) const {
  b.store(out, offset, combine.empty() ? value : apply(combiner_named(combine), {load(out, offset), value}),
          mask);
}

void ScatterNd::emit(loop::Builder& b, const Tensors& x, const Expr& out) const {
  int64_t depth = x[1].dim(-1)->value;
  Ints order = order_of_axes(x[0].rank());
  Exprs shape = permuted(x[0].shape(), order);
  b.nest(sublist(x[1].shape(), 0, x[1].rank() - 1), [&](const Index& position) {
    Index place = map(iota(0, depth), [&](int64_t k) {
      Expr given = te::inline_reads(x[1](concat(position, {k})));
      return b.let_index("place", data_index(given, shape[k]), shape[k]);
    });
    b.nest(sublist(shape, depth, x[0].rank()), [&](const Index& within) {
      update(b, out, flatten(permuted(concat(place, within), inverse_permutation(order)), x[0].shape()),
             te::inline_reads(x[2](concat(position, within))));
    });
  });
}

FERRULE_OP(Take, 2, 2);
FERRULE_OP(TakeAlong, 2, 2);
FERRULE_OP(GatherNd, 2, 2);
FERRULE_OP(ScatterNd, 3, 3);

}  // namespace ferrule::ops
