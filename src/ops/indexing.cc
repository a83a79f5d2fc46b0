#include "ops/indexing.h"

#include "arith/rewrite.h"

namespace ferrule::ops {
namespace {

void require_indices(const TypeContext& ctx) {
  ctx.require_dtype(is_signed(ctx[1].dtype), 1, "a signed integer");
}

/// The coordinates at `position` in the leading axes of `indices`, which address `x` from axis `first` on.
Index coordinates(const Tensor& x, const Tensor& indices, const Index& position, int64_t first) {
  return map(iota(0, indices.dim(-1)->value),
             [&](int64_t k) { return data_index(indices(concat(position, {k})), x.dim(first + k)); });
}

}  // namespace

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
    Index chosen = coordinates(x[0], x[1], sublist(i, 0, leading), batch);
    return x[0](concat(concat(sublist(i, 0, batch), chosen), sublist(i, leading, std::ssize(i))));
  });
}

TensorInfo ScatterNd::infer(TypeContext& ctx) const {
  if (!combine.empty()) combiner_named(combine);
  TensorInfo updates = GatherNd().infer(ctx);
  ctx.require_dtype(ctx[2].dtype == updates.dtype, 2, to_string(updates.dtype));
  if (ctx[2].rank() != updates.rank())
    throw ctx.error("the updates must have shape {}", bracketed(updates.shape));
  for (int64_t i = 0; i < updates.rank(); ++i)
    ctx.unify(ctx[2].dim(i), updates.dim(i), "the sizes of the updates and of their places");
  return ctx[0];
}

/// Updates to one place must keep their order, so the work is shared out by place. Each piece of the result
/// looks through all the updates for its own, which only a GPU has the threads to afford.
void ScatterNd::emit(loop::Builder& b, const Tensors& x, const Expr& out) const {
  int64_t depth = x[1].dim(-1)->value, leading = x[1].rank() - 1;
  Exprs places = sublist(x[0].shape(), 0, depth), positions = sublist(x[2].shape(), 0, leading);
  Expr rows = product(places), columns = product(sublist(x[0].shape(), depth, x[0].rank()));
  Tensor original = te::reshape(x[0], {rows, columns}),
         updates = te::reshape(x[2], concat(positions, {columns}));

  Expr bands = b.on_gpu() ? min(rows, 256) : 1, height = ceil_div(rows, bands),
       width = b.on_gpu() ? 1 : columns;
  b.parallel({bands, b.on_gpu() ? columns : 1}, 0, [&](const Index& piece) {
    Expr first = piece[0] * height, end = min(first + height, rows);
    auto across = [&](const std::function<void(const Expr&)>& body) {
      b.loop("column", width, [&](const Expr& j) { body(piece[1] + j); });
    };
    b.loop("row", first, end, [&](const Expr& row) {
      across([&](const Expr& j) { b.store(out, row * columns + j, te::inline_reads(original({row, j}))); });
    });
    b.nest(positions, [&](const Index& position) {
      Expr row =
          b.let_index("row", te::inline_reads(flatten(coordinates(x[0], x[1], position, 0), places)), rows);
      b.when(first <= row && row < end, [&] {
        across([&](const Expr& j) {
          Expr offset = row * columns + j, update = te::inline_reads(updates(concat(position, {j})));
          b.store(out, offset,
                  combine.empty() ? update : apply(combiner_named(combine), {load(out, offset), update}));
        });
      });
    });
  });
}

FERRULE_OP(Take, 2, 2);
FERRULE_OP(TakeAlong, 2, 2);
FERRULE_OP(GatherNd, 2, 2);
FERRULE_OP(ScatterNd, 3, 3);

}  // namespace ferrule::ops
