"""Reductions, running totals and sorting."""

import math
from collections.abc import Callable, Sequence

from ferrule import ir, ops
from ferrule._errors import InvalidValueError
from ferrule.tvm._expressions import ExprLike, Tuple, TupleWrapper
from ferrule.tvm._operator import Dynamic, Operand, PlainOperator, operator
from ferrule.tvm._ops import common
from ferrule.tvm._ops.common import Axes, Size, Sizes, cast, rank, shape, truth


def _axes(data: ir.Expr, axis: Axes | None, exclude: bool) -> Axes | None:
    """In Relay, an empty list stands for all."""
    if axis in (None, ()):
        return None
    if not exclude:
        return axis
    kept = [common.axis_of(one, rank(data)) for one in common.listed(axis)]
    return tuple(one for one in range(rank(data)) if one not in kept)


def _reduction(name: str, core: Callable[..., ir.Expr]) -> PlainOperator:
    def translate(
        data: Operand, axis: Axes | None = None, keepdims: bool = False, exclude: bool = False
    ) -> ir.Expr:
        return core(data, _axes(data, axis, exclude), bool(keepdims))

    return operator(name)(translate)


def _logsumexp(x: ir.Expr, axis: Axes | None, keepdims: bool) -> ir.Expr:
    total: ir.Expr = ops.log(ops.sum(ops.exp(x - ops.max(x, axis, True)), axis, keepdims)) + ops.max(
        x, axis, keepdims
    )
    return total


def _any(x: ir.Expr, axis: Axes | None, keepdims: bool) -> ir.Expr:
    found: ir.Expr = ops.sum(cast(truth(x), "int64"), axis, keepdims) > 0
    return found


sum, prod, mean = _reduction("sum", ops.sum), _reduction("prod", ops.prod), _reduction("mean", ops.mean)
min, max, logsumexp = (
    _reduction("min", ops.min),
    _reduction("max", ops.max),
    _reduction("logsumexp", _logsumexp),
)
any, all = _reduction("any", _any), _reduction("all", lambda x, *how: ~_any(~truth(x), *how))


def _position(name: str, core: Callable[..., ir.Expr]) -> PlainOperator:
    def translate(
        data: Operand,
        axis: Axes | None = None,
        keepdims: bool = False,
        exclude: bool = False,
        select_last_index: bool = False,
    ) -> ir.Expr:
        return cast(core(data, _axes(data, axis, exclude), bool(keepdims), bool(select_last_index)), "int32")

    return operator(name)(translate)


argmin, argmax = _position("argmin", ops.argmin), _position("argmax", ops.argmax)


@operator("variance")
def variance(
    data: Operand,
    axis: Axes | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> ir.Expr:
    axes = _axes(data, axis, exclude)
    result = ops.variance(data, axes, bool(keepdims))
    if not unbiased:
        return result
    count = math.prod(shape(data) if axes is None else [shape(data)[one] for one in common.listed(axes)])
    corrected: ir.Expr = (
        result * common.scalar(count, common.dtype_of(data)) / common.scalar(count - 1, common.dtype_of(data))
    )
    return corrected


@operator("std")
def std(
    data: Operand,
    axis: Axes | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> ir.Expr:
    return ops.sqrt(variance.translate(data, axis, keepdims, exclude, unbiased))


def mean_variance(
    data: ExprLike,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> TupleWrapper:
    return TupleWrapper(
        Tuple([mean(data, axis, keepdims, exclude), variance(data, axis, keepdims, exclude, unbiased)]), 2
    )


def mean_std(
    data: ExprLike, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False
) -> TupleWrapper:
    return TupleWrapper(Tuple([mean(data, axis, keepdims, exclude), std(data, axis, keepdims, exclude)]), 2)


def _running(name: str, core: Callable[..., ir.Expr]) -> PlainOperator:
    def translate(
        data: Operand, axis: int | None = None, dtype: str | None = None, exclusive: bool | None = None
    ) -> ir.Expr:
        return core(cast(data, dtype), axis, exclusive=bool(exclusive))

    return operator(name)(translate)


cumsum, cumprod = _running("cumsum", ops.cumsum), _running("cumprod", ops.cumprod)


@operator("collapse_sum_to")
def collapse_sum_to(data: Operand, shape: Dynamic[Sizes]) -> ir.Expr:
    def collapse(wanted: Sizes) -> ir.Expr:
        if (extra := rank(data) - len(wanted)) < 0:
            raise InvalidValueError(f"{rank(data)} axes cannot collapse to {len(wanted)}")
        axes = [*range(extra), *(extra + i for i, size in enumerate(wanted) if size == 1)]
        return common.with_shape(ops.squeeze(ops.sum(data, axes, True), range(extra)), wanted, "what is left")

    return common.with_sizes(shape, collapse)


@operator("collapse_sum_like")
def collapse_sum_like(data: Operand, collapse_type: Operand) -> ir.Expr:
    return collapse_sum_to.translate(data, shape(collapse_type))


@operator("sort")
def sort(data: Operand, axis: int = -1, is_ascend: int = 1) -> ir.Expr:
    return ops.sort(data, axis, not is_ascend)


@operator("argsort")
def argsort(data: Operand, axis: int = -1, is_ascend: int = 1, dtype: str | None = "int32") -> ir.Expr:
    return cast(ops.argsort(data, axis, not is_ascend), dtype)


@operator("topk", results=lambda attrs: 2 if attrs["ret_type"] == "both" else 0)
def topk(
    data: Operand,
    k: Dynamic[Size] = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str | None = "int32",
) -> ir.Expr:
    """A `k` below 1 takes all."""

    def first(sizes: Sizes) -> ir.Expr:
        order: ir.Expr = ops.argsort(data, axis, not is_ascend)
        if not isinstance(sizes[0], int) or sizes[0] > 0:
            order = common.slice_axis(order, axis, 0, sizes[0])
        values, indices = ops.take_along(data, order, axis), cast(order, dtype)
        both = ir.Tuple([values, indices])
        return common.choice("ret_type", ret_type, both=both, values=values, indices=indices)

    return common.with_sizes(k, first)


@operator("searchsorted")
def searchsorted(
    sorted_sequence: Operand, values: Operand, right: bool = False, dtype: str | None = "int32"
) -> ir.Expr:
    return cast(ops.searchsorted(sorted_sequence, values, bool(right)), dtype)
