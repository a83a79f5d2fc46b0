"""Reductions, running totals and distances."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ferrule._torch import sizes
from ferrule._torch.node import Converter, Converters, Node
from ferrule._torch.ops.elementwise import power
from ferrule._torch.value import Value

Dims = Sequence[int] | int | None


def _axes(x: Value, dims: Dims) -> list[int]:
    """None, or an empty list, means all."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return sorted(x.axis(dim) for dim in listed) if x.rank else []


def _over(x: Value, dims: Dims, keeps: bool, formula: Callable[[Value, list[int]], Value]) -> Value:
    """The formula keeps the axes."""
    axes = _axes(x, dims)
    reduced = formula(x, axes)
    return reduced if keeps else reduced.drop_axes(axes)


def _reduction(formula: Callable[[Value, list[int]], Value]) -> Converter:
    """For a schema of `(self, dtype)` or `(self, dim, keepdim, dtype)`, perhaps without the dtype."""

    def convert(n: Node, x: Value, *rest: Any) -> Value:
        dims, keeps = rest[:2] if len(rest) > 1 else (None, False)
        return _over(x.cast(n.dtype), dims, keeps, formula)

    return convert


def _combiner(combine: str, dtype: torch.dtype) -> str:
    return {"add": "max", "mul": "min"}.get(combine, combine) if dtype == torch.bool else combine


def _total(combine: str) -> Converter:
    return _reduction(lambda x, axes: x.reduce(_combiner(combine, x.dtype), axes))


def _extreme(op: str) -> Converter:
    return _reduction(lambda x, axes: x.call(op, axis=axes, keepdims=True))


def _truth(combine: str) -> Converter:
    def convert(n: Node, x: Value, dims: Dims = None, keeps: bool = False) -> Value:
        x = x.cast(torch.bool)
        is_over_none = isinstance(dims, Sequence) and not dims
        return x if is_over_none else _over(x, dims, keeps, lambda x, axes: x.reduce(combine, axes))

    return convert


def _position(op: str) -> Converter:
    return lambda n, x, dim, keeps: x.at_least_1d().call(op, axis=dim, keepdims=keeps)


def _with_position(op: str) -> Converter:
    return lambda n, *rest: [_extreme(op)(n, *rest), _position(f"arg{op}")(n, *rest)]


def _variance(n: Node, x: Value, dims: Dims, correction: float | None, keeps: bool) -> Value:
    def formula(x: Value, axes: list[int]) -> Value:
        centred, count = x - x.mean(axes), x.like(math.prod(x.shape[axis] for axis in axes))
        freedom = (count - (1 if correction is None else correction)).maximum(0)
        return (centred * centred).reduce("add", axes) / freedom

    return _over(x, dims, keeps, formula)


def _variance_and_mean(n: Node, x: Value, dims: Dims, correction: float | None, keeps: bool) -> list[Value]:
    return [_variance(n, x, dims, correction, keeps), _over(x, dims, keeps, Value.mean)]


def _norm(x: Value, order: float, axes: list[int]) -> Value:
    if math.isinf(order):
        return abs(x).reduce("max" if order > 0 else "min", axes)
    if order == 0:
        return x.call("ne", 0).cast(x.dtype).reduce("add", axes)
    return power(power(x if order == 2 else abs(x), order).reduce("add", axes), 1 / order)


def _vector_norm(n: Node, x: Value, order: float, dims: Dims, keeps: bool, _: Any) -> Value:
    return _over(x.cast(n.dtype), dims, keeps, lambda x, axes: _norm(x, order, axes))


def _distances(n: Node, a: Value, b: Value, order: float, *_: Any) -> Value:
    differences = a.insert_axis(-2) - b.insert_axis(-3)
    return _over(differences, -1, False, lambda x, axes: _norm(x, order, axes))


def _pair_distances(n: Node, x: Value, order: float) -> Value:
    square, rows = _distances(n, x, x, order), x.shape[0]
    # A stable sort puts the pairs above the diagonal first, in their order.
    pairs = (square.positions(1) <= square.positions(0)).flatten().call("argsort")
    return square.flatten().take(pairs.slice(0, 0, sizes.greatest(rows * (rows - 1) // 2, 0)), 0)


def _scan(x: Value, combine: str, dim: int) -> Value:
    numbers = x.cast(torch.uint8) if x.dtype == torch.bool else x
    return numbers.call("scan", combine=_combiner(combine, x.dtype), axis=dim).cast(x.dtype)


def _running(combine: str) -> Converter:
    return lambda n, x, dim, _: _scan(x.cast(n.dtype).at_least_1d(), combine, dim)


def _running_extreme(combine: str) -> Converter:
    def convert(n: Node, x: Value, dim: int) -> list[Value]:
        x = x.at_least_1d()
        best = _scan(x, combine, dim)
        places = x.positions(dim) * (x.equals(best) | x.call("isnan")).cast(torch.int64)
        return [best, _scan(places, "max", dim)]

    return convert


def _softmax(op: str) -> Converter:
    return lambda n, x, dim, _: x.cast(n.dtype).at_least_1d().call(op, axis=dim)


CONVERTERS: Converters = {
    "_cdist_forward": _distances,
    "_log_softmax": _softmax("log_softmax"),
    "_pdist_forward": _pair_distances,
    "_softmax": _softmax("softmax"),
    "all all.dim all.dims": _truth("min"),
    "amax max": _extreme("max"),
    "amin min": _extreme("min"),
    "any any.dim any.dims": _truth("max"),
    "argmax": _position("argmax"),
    "argmin": _position("argmin"),
    "cummax": _running_extreme("max"),
    "cummin": _running_extreme("min"),
    "cumprod": _running("mul"),
    "cumsum": _running("add"),
    "linalg_vector_norm": _vector_norm,
    "max.dim": _with_position("max"),
    "mean mean.dim": _reduction(Value.mean),
    "min.dim": _with_position("min"),
    "prod prod.dim_int": _total("mul"),
    "sum sum.dim_IntList": _total("add"),
    "var.correction": _variance,
    "var_mean.correction": _variance_and_mean,
}
