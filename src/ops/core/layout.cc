#include "ops/core/layout.h"

namespace ferrule::ops {

TensorInfo Reshape::infer(TypeContext& ctx) const {
  if (contains(shape, -1)) throw ctx.error("a size cannot be -1; write its formula, such as n * m");
  ctx.require(eq(ctx[0].count(), product(shape)), "cannot reshape {} to {}: the numbers of elements differ",
              bracketed(ctx[0].shape), bracketed(shape));
  return {ctx[0].dtype, shape};
}

Tensor Reshape::compute(const Tensors& x, const Exprs& result) const { return te::reshape(x[0], result); }

TensorInfo Transpose::infer(TypeContext& ctx) const {
  if (!std::ranges::is_permutation(order, iota(0, ctx[0].rank()))) {
    throw ctx.error("{} is not an order of {} axes", bracketed(order), ctx[0].rank());
  }
  return {ctx[0].dtype, permuted(ctx[0].shape, order)};
}

std::optional<int64_t> Transpose::new_place_of_last_axis() const {
  int64_t last = std::ssize(order) - 1, place = std::ranges::find(order, last) - order.begin();
  if (place >= last || order != concat(concat(iota(0, place), {last}), iota(place, last)))
    return std::nullopt;
  return place;
}

Tensor Transpose::compute(const Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](const Index& i) { return x[0](permuted(i, inverse_permutation(order))); });
}

TensorInfo Broadcast::infer(TypeContext& ctx) const {
  return {ctx[0].dtype, ctx.broadcast(shape, ctx[0].shape)};
}

Tensor Broadcast::compute(const Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](const Index& i) { return x[0].broadcast(i, result); });
}

TensorInfo Slice::infer(TypeContext& ctx) const {
  ctx.require_length(starts.size(), ctx[0].rank(), "starts");
  ctx.require_length(sizes.size(), ctx[0].rank(), "sizes");
  ctx.require_length(steps.size(), ctx[0].rank(), "steps");
  for (int64_t axis = 0; axis < ctx[0].rank(); ++axis) {
    Expr first = starts[axis], last = first + (sizes[axis] - 1) * steps[axis];
    if (steps[axis] < 0) std::swap(first, last);
    ctx.require(sizes[axis] <= 0 || (0 <= first && last < ctx[0].dim(axis)),
                "elements {} to {} are not all within axis {}, of size {}", first, last, axis,
                ctx[0].dim(axis));
  }
  return {ctx[0].dtype, sizes};
}

Tensor Slice::compute(const Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](Index i) {
    for (size_t axis = 0; axis < i.size(); ++axis) i[axis] = starts[axis] + i[axis] * steps[axis];
    return x[0](i);
  });
}

Expr read_or(const Tensor& x, const Index& index, const Expr& outside) {
  // One choice for each axis, so that an outer axis is tested once for a whole vector.
  Expr value = x(index);
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    value = if_then_else(0 <= index[axis] && index[axis] < x.dim(axis), value, outside);
  }
  return value;
}

TensorInfo Pad::infer(TypeContext& ctx) const {
  if (mode != "constant" && mode != "edge" && mode != "reflect" && mode != "wrap") {
    throw ctx.error("mode must be constant, edge, reflect or wrap, not {}", quote(mode));
  }
  ctx.require_length(before.size(), ctx[0].rank(), "before");
  ctx.require_length(after.size(), ctx[0].rank(), "after");
  if (ctx[1].rank() != 0) throw ctx.error("the value to pad with must be a scalar");
  Exprs shape = ctx[0].shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Expr padded = before[axis] + shape[axis] + after[axis];
    if (mode != "constant")
      ctx.require(padded <= shape[axis] || 0 < shape[axis], "an empty axis has no elements to repeat");
    shape[axis] = padded;
  }
  return {ctx.common_dtype(), shape};
}

Tensor Pad::compute(const Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](Index i) {
    for (int64_t axis = 0; axis < x[0].rank(); ++axis) {
      Expr at = i[axis] - before[axis], last = x[0].dim(axis) - 1;
      if (mode == "constant" || is_true(0 <= at && at <= last)) {
        i[axis] = at;
      } else if (is_const(last) && is_true(max(before[axis], after[axis]) <= last) &&
                 axis == x[0].rank() - 1) {
        // A schedule can cut its loop into these three cases.
        Expr low = mode == "reflect" ? -at
                   : mode == "edge"  ? 0
                                     : at + last + 1,
             high = mode == "reflect" ? 2 * last - at
                    : mode == "edge"  ? last
                                      : at - last - 1;
        i[axis] = select(at < 0, low, select(last < at, high, at));
      } else if (mode == "reflect") {
        Expr period = max(2 * last, 1), phase = at % period;
        i[axis] = min(phase, period - phase);
      } else {
        i[axis] = mode == "edge" ? clamp(at, 0, last) : at % x[0].dim(axis);
      }
    }
    return mode == "constant" ? read_or(x[0], i, x[1]({})) : x[0](i);
  });
}

TensorInfo Concat::infer(TypeContext& ctx) const {
  ctx.require_axis(axis, ctx[0].rank());
  Exprs shape = with_entry(ctx[0].shape, axis, 0);
  for (const TensorInfo& part : ctx.operands()) {
    if (part.rank() != ctx[0].rank()) throw ctx.error("ranks differ: {} vs {}", ctx[0].rank(), part.rank());
    for (int64_t i = 0; i < part.rank(); ++i) {
      shape[i] = i == axis ? shape[i] + part.dim(i)
                           : ctx.unify(shape[i], part.dim(i), fmt::format("the sizes of axis {}", i));
    }
  }
  return {ctx.common_dtype(), shape};
}

Tensor Concat::compute(const Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](const Index& i) {
    Expr value, end = result[axis];
    for (auto part = x.rbegin(); part != x.rend(); ++part) {
      if (part->dim(axis) == 0 && (value.defined() || part + 1 != x.rend())) continue;
      Expr begin = end - part->dim(axis), element = (*part)(with_entry(i, axis, i[axis] - begin));
      value = value.defined() ? if_then_else(i[axis] < end, element, value) : element;
      end = begin;
    }
    return value;
  });
}

TensorInfo Iota::infer(TypeContext& ctx) const {
  ctx.require_axis(axis, std::ssize(shape));
  return {DType::I64, shape};
}

Tensor Iota::compute(const Tensors& /*x*/, const Exprs& result) const {
  return te::compute(result, [&](const Index& i) { return i[axis]; });
}

FERRULE_OP(Reshape, 1, 1);
FERRULE_OP(Transpose, 1, 1);
FERRULE_OP(Broadcast, 1, 1);
FERRULE_OP(Slice, 1, 1);
FERRULE_OP(Pad, 2, 2);
FERRULE_OP(Concat, 1, Concat::most_operands);
FERRULE_OP(Iota, 0, 0);

}  // namespace ferrule::ops
