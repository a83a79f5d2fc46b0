"""Sorting and searching. Equal elements keep their order."""

from typing import Any

import torch

from ferrule._torch.node import Converters, Node
from ferrule._torch.sizes import Size
from ferrule._torch.value import Operand, Value, as_tensor, where


def _ranked(x: Value, dim: int, descending: bool, first: Size = 0, count: Size | None = None) -> list[Value]:
    x = x.at_least_1d()
    order = x.call("argsort", axis=dim, descending=descending)
    if count is not None:
        order = order.slice(dim, first, count)
    return [x.call("take_along", order, axis=dim), order]


def _kth(n: Node, x: Value, k: Size, dim: int, keeps: bool) -> list[Value]:
    return [part if keeps else part.drop_axes([x.axis(dim)]) for part in _ranked(x, dim, False, k - 1, 1)]


def _median(n: Node, x: Value, dim: int, keeps: bool) -> list[Value]:
    pair = n.builder.call("median", [x.at_least_1d().atom], {"axis": dim, "keepdims": keeps})
    return [Value(n.builder, atom) for atom in pair.items]


def _search(
    n: Node, rows: Value, wanted: Operand, _: bool, right: bool, side: str | None, order: Any
) -> Value:
    wanted = as_tensor(n.builder, wanted)
    dtype = torch.promote_types(rows.dtype, wanted.dtype)
    if order is not None:
        rows = rows.call("take_along", order, axis=-1)
    found = rows.cast(dtype).call("searchsorted", wanted.cast(dtype), right=right or side == "right")
    return where(wanted.call("isnan"), rows.shape[-1], found)


CONVERTERS: Converters = {
    "bucketize.Scalar bucketize.Tensor": lambda n, x, rows, narrow, right: _search(
        n, rows, x, narrow, right, None, None
    ),
    "kthvalue": _kth,
    "median": lambda n, x: x.call("median"),
    "median.dim": _median,
    "searchsorted.Scalar searchsorted.Tensor": _search,
    "sort": lambda n, x, dim, descending: _ranked(x, dim, descending),
    "sort.stable": lambda n, x, _, dim, descending: _ranked(x, dim, descending),
    "topk": lambda n, x, k, dim, largest, _: _ranked(x, dim, largest, 0, k),
}
