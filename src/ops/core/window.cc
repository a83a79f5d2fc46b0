#include "ops/core/window.h"

#include "arith/rewrite.h"
#include "ops/core/layout.h"
#include "ops/core/matmul.h"

namespace ferrule::ops {
namespace {

Exprs with_channels_last(Exprs axes) {
  std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return axes;
}

Exprs with_channels_first(Exprs axes) {
  std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  return axes;
}

}  // namespace

Exprs Sliding::slide(TypeContext& ctx, const Exprs& window, const Expr& channels) const {
  const TensorInfo& x = ctx[0];
  ctx.require_dtype(x.dtype != DType::Bool, 0, "a number");
  ctx.require_rank(0, 3);
  ctx.require_length(window.size(), x.rank() - 2, "the window");
  for_each_field(*this, [&](const char* name, const auto& list) {
    ctx.require_length(list.size(), x.rank() - 2, name);
  });
  Exprs shape = {x.dim(0)};
  for (int64_t axis = 0; axis < axes(); ++axis) {
    if (strides[axis] < 1 || dilations[axis] < 1) throw ctx.error("strides and dilations must be at least 1");
    ctx.require(window[axis] >= 1, "the window is empty");
    Expr span = this->span(axis, window[axis]), padded = before[axis] + x.dim(axis + 1) + after[axis];
    ctx.require(span <= padded,
                "the window spans {}, and is longer than spatial axis {}, whose padded size is {}", span,
                axis, padded);
    // The floor of 0 changes nothing once that holds, and tells the algebra that this is a size.
    Expr size = (padded - span) / strides[axis] + 1;
    shape.push_back(max(size, 0));
  }
  return concat(shape, {channels});
}

Index Sliding::source(Index index, const Index& k) const {
  for (int64_t axis = 0; axis < axes(); ++axis) {
    index[axis + 1] = index[axis + 1] * strides[axis] + k[axis] * dilations[axis] - before[axis];
  }
  return index;
}

TensorInfo Conv::infer(TypeContext& ctx) const {
  const TensorInfo &x = ctx[0], &w = ctx[1];
  ctx.require_rank(1, 3);
  Exprs shape = slide(ctx, sublist(w.shape, 0, w.rank() - 2), w.dim(-1));
  if (groups < 1) throw ctx.error("groups must be at least 1");
  ctx.unify(x.dim(-1), w.dim(-2) * groups, "the channels of the input and of the weights");
  ctx.require(eq(w.dim(-1) % groups, 0), "{} filters do not divide into {} groups", w.dim(-1), groups);
  return {ctx.common_dtype(), shape};
}

Tensor Conv::compute(const Tensors& x, const Exprs& result) const {
  const Tensor& w = x[1];
  return te::compute(result, [&](const Index& i) {
    return sum_of_products(sublist(w.shape(), 0, w.rank() - 1), [&](const Index& k) {
      Index at = source(i, k);
      at.back() = i.back() / (w.dim(-1) / groups) * w.dim(-2) + k.back();
      return std::pair(read_or(x[0], at, arith::integer(w.dtype(), 0)), w(concat(k, {i.back()})));
    });
  });
}

TensorInfo PlanarConv::infer(TypeContext& ctx) const {
  ctx.require_rank(0, 3);
  TensorInfo result = ctx.infer_as<Conv>(*this, {{ctx[0].dtype, with_channels_last(ctx[0].shape)}, ctx[1]});
  return {result.dtype, with_channels_first(result.shape)};
}

Tensor PlanarConv::compute(const Tensors& x, const Exprs& result) const {
  Tensor image = te::compute(with_channels_last(x[0].shape()),
                             [&](const Index& i) { return x[0](with_channels_first(i)); });
  Tensor sums = Conv::compute({image, x[1]}, with_channels_last(result));
  constexpr int64_t most_unrolled_taps = 25;
  return te::compute(result, [&](const Index& i) {
    return te::unroll_reductions(te::inline_reads(sums(with_channels_last(i))), most_unrolled_taps);
  });
}

TensorInfo Pool::infer(TypeContext& ctx) const {
  combiner_named(combine);
  ctx.require_rank(0, 3);
  return {ctx[0].dtype, slide(ctx, ir::to_dims(window), ctx[0].dim(-1))};
}

Tensor Pool::compute(const Tensors& x, const Exprs& result) const {
  arith::Op op = combiner_named(combine);
  Expr identity = identity_of(op, x[0].dtype());
  constexpr int64_t most_unrolled_taps = 9;
  if (is_true(product(ir::to_dims(window)) <= most_unrolled_taps)) return compute_unrolled(x[0], result);
  // Some models pool globally with a window far larger than any input. Only as many taps as fit are visited.
  Exprs taps = ir::to_dims(window), skipped(taps.size(), 0);
  return te::compute(result, [&](const Index& i) {
    Index corner = source(i, skipped);
    for (int64_t axis = 0; axis < axes(); ++axis) {
      if (window[axis] <= 16 || dilations[axis] > 1) continue;
      taps[axis] = min(window[axis], x[0].dim(axis + 1));
      skipped[axis] = clamp(-corner[axis + 1], 0, window[axis] - taps[axis]);
    }
    return te::reduce(op, taps, [&](Index k) {
      std::ranges::transform(k, skipped, k.begin(), std::plus());
      return read_or(x[0], source(i, k), identity);
    });
  });
}

Tensor Pool::compute_unrolled(const Tensor& x, const Exprs& result) const {
  arith::Op op = combiner_named(combine);
  Exprs taps = ir::to_dims(window);
  return te::compute(result, [&](const Index& i) {
    Expr total;
    for (int64_t tap = 0; tap < product(taps)->value; ++tap) {
      Index at = source(i, unflatten(tap, taps));
      Expr term = cast(accumulator_of(x.dtype()), read_or(x, at, identity_of(op, x.dtype())));
      total = total.defined() ? apply(op, {total, term}) : term;
    }
    return cast(x.dtype(), total);
  });
}

FERRULE_OP(Conv, 2, 2);
FERRULE_OP(PlanarConv, 2, 2);
FERRULE_OP(Pool, 1, 1);

}  // namespace ferrule::ops
