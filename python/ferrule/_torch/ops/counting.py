"""Distinct elements, and histograms."""

import math
from typing import Any

import torch

from ferrule._torch.node import Converters, Node
from ferrule._torch.reading import read_size
from ferrule._torch.sizes import Size
from ferrule._torch.value import Value, concatenate, where


def _tally(n: Node, bins: Value, count: Size, weights: Value | None = None) -> Value:
    weights = weights or n.full(bins.shape, 1, torch.int64)
    return n.full([count], 0, weights.dtype).call("scatter_along", bins, weights, combine="add")


def _runs(n: Node, rows: Value) -> list[Value]:
    """As `Builder.distinct_rows`, but only neighbours are merged."""
    before = rows.take((rows.positions(0).flatten() - 1).maximum(0), 0)
    is_new = (rows.call("ne", before).reduce("max", [1]) | rows.positions(0).equals(0)).flatten()
    first, numbers = is_new.call("nonzero").flatten(), is_new.cast(torch.int64).call("cumsum") - 1
    return [first, numbers, _tally(n, numbers, first.shape[0])]


def _unique(n: Node, x: Value, dim: int | None, is_consecutive: bool = False) -> list[Value]:
    """The distinct items, which of them each item is, and their counts."""
    items = x.flatten() if dim is None else x.move_axis(dim, 0)
    rows = items.reshape([items.shape[0], math.prod(items.shape[1:])])
    first, numbers, counts = (
        _runs(n, rows)
        if is_consecutive
        else [Value(n.builder, a) for a in n.builder.distinct_rows(rows.atom)]
    )
    extras = [numbers.reshape(x.shape) if dim is None else numbers, counts]
    # One that is not asked for is empty.
    for i, traced in enumerate(n.traced[1:]):
        if traced.ndim == 1 and n.symbols.size(traced.shape[0]) == 0:
            extras[i] = n.full([0], 0)
    return [items.take(first, 0).move_axis(0, dim or 0), *extras][: len(n.traced)]


def _bincount(n: Node, x: Value, weights: Value | None, least: Size) -> Value:
    x = x.cast(torch.int64)
    n.require(x >= 0, "bincount takes no negative numbers")
    count = read_size(concatenate([x + 1, n.full([1], least, x.dtype)], 0).call("max"))
    return _tally(n, x, count, weights and weights.cast(n.dtype))


def _histogram(n: Node, x: Value, count: int, least: Any, most: Any) -> Value:
    x = x.flatten()
    low, high = (x.call("min"), x.call("max")) if least == most else (x.like(least), x.like(most))
    margin = low.equals(high).cast(x.dtype)
    low, high = low - margin, high + margin
    bins = ((x - low) * count / (high - low)).cast(torch.int64).minimum(count - 1)
    return _tally(n, where((low <= x) & (x <= high), bins, count), count + 1).slice(0, 0, count)


CONVERTERS: Converters = {
    "_unique _unique2": lambda n, x, *_: _unique(n, x, None),
    "bincount": _bincount,
    "histc": _histogram,
    "unique_consecutive": lambda n, x, _inverse, _counts, dim: _unique(n, x, dim, is_consecutive=True),
    "unique_dim": lambda n, x, dim, *_: _unique(n, x, dim),
}
