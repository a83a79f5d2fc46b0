"""Operators that read or write at indices."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ferrule import ir
from ferrule._torch import sizes
from ferrule._torch.node import Converters, Node
from ferrule._torch.ops.shaping import span
from ferrule._torch.reading import read_size
from ferrule._torch.sizes import Size
from ferrule._torch.value import Operand, Value, concatenate, inverse_order, replaced, stack, where

Indices = Sequence[Value | None]


def from_front(indices: Value, size: Size) -> Value:
    """For the operators in which a negative index is out of range, and does not count from the end."""
    indices = indices.cast(torch.int64)
    return where(indices < 0, size, indices)


def _take(x: Value, dim: int, indices: Value) -> Value:
    x = x.at_least_1d()
    return x.take(from_front(indices, x.shape[dim]), dim)


def _gather(n: Node, x: Value, dim: int, indices: Value, _: bool) -> Value:
    if indices.count == 0:
        return n.full(indices.shape, 0)
    x = x.at_least_1d()
    return x.call("take_along", from_front(indices.at_least_1d(), x.shape[dim]), axis=dim)


def _is_mask(index: Value) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _require_fit(n: Node, mask: Value, shape: Sequence[Size]) -> None:
    for own, size in zip(mask.shape, shape, strict=False):
        n.require(sizes.equal(own, size), "a mask must have the shape of the axes that it selects from")


class _Selection:
    """What numpy's advanced indexing selects, with the indexed axes moved to the front."""

    def __init__(self, n: Node, x: Value, indices: Indices) -> None:
        by_axis: list[Value | None] = []
        for index in indices:
            if index is not None and _is_mask(index):
                _require_fit(n, index, x.shape[len(by_axis) :])
                found = index.call("nonzero")
                by_axis += [found.pick(1, axis) for axis in range(index.rank)]
            else:
                by_axis.append(index and index.cast(torch.int64))
        self.axes = [axis for axis, index in enumerate(by_axis) if index is not None]
        self.indices = [index for index in by_axis if index is not None]
        self.order = self.axes + [axis for axis in range(x.rank) if axis not in self.axes]
        self.shape = functools.reduce(lambda a, b: a + b, self.indices).shape

        # The axes of the indices take the place of the indexed ones if those are adjacent, or else lead.
        before = self.axes[0] if self.axes[-1] - self.axes[0] < len(self.axes) else 0
        own = len(self.shape)
        self.result_order = [*range(own, own + before), *range(own)]
        self.result_order += range(own + before, own + x.rank - len(self.axes))

    def coordinates(self) -> Value:
        return stack([index.broadcast(self.shape) for index in self.indices], -1)


def _index(n: Node, x: Value, indices: Indices) -> Value:
    selection = _Selection(n, x, indices)
    if len(selection.axes) == 1:
        return x.take(selection.indices[0], selection.axes[0])
    gathered = x.transpose(selection.order).call("gather_nd", selection.coordinates())
    return gathered.transpose(selection.result_order)


def _sum_of(dtype: torch.dtype) -> str:
    return "max" if dtype == torch.bool else "add"


def _index_put(n: Node, x: Value, indices: Indices, values: Value, accumulates: bool) -> Value:
    values = values.cast(x.dtype)
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and _is_mask(given[0][1]) and values.count == 1 and not accumulates:
        axis, mask = given[0]
        _require_fit(n, mask, x.shape[axis:])
        mask = mask.cast(torch.bool).reshape([*mask.shape, *[1] * (x.rank - axis - mask.rank)])
        return where(mask, values.reshape([]), x)
    selection = _Selection(n, x, indices)
    shape = [*selection.shape, *(x.shape[axis] for axis in selection.order[len(selection.axes) :])]
    wanted = [shape[axis] for axis in selection.result_order]
    updates = values.broadcast(wanted).reshape(wanted).transpose(inverse_order(selection.result_order))
    combine = _sum_of(x.dtype) if accumulates else ""
    return x.call("scatter_nd", selection.coordinates(), updates, combine=combine, axes=selection.axes)


def _scatter(n: Node, x: Value, dim: int, indices: Value, source: Operand, combine: str = "") -> Value:
    if indices.count == 0:
        return x
    x, indices = x.at_least_1d(), indices.at_least_1d()
    updates = n.scalar(source, x.dtype)
    if updates.rank:
        updates = updates.call("slice", starts=[0] * x.rank, sizes=indices.shape, steps=[1] * x.rank)
    combine = {"add": _sum_of(x.dtype), "multiply": "mul"}.get(combine, combine)
    indices = from_front(indices, x.shape[dim])
    return x.call("scatter_along", indices, updates.broadcast(indices.shape), axis=dim, combine=combine)


def _scatter_reduce(
    n: Node, x: Value, dim: int, indices: Value, source: Value, reduction: str, includes_self: bool
) -> Value:
    combine = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}[reduction]
    if x.dtype == torch.bool and combine == "mul":
        combine = "min"
    if not includes_self:
        # For an extreme, any of the updates will do to start from.
        x = _scatter(n, x, dim, indices, {"add": 0, "mul": 1}.get(combine, source))
    total = _scatter(n, x, dim, indices, source, combine)
    if reduction != "mean":
        return total
    counts = _scatter(n, n.full(x.shape, int(includes_self)), dim, indices, 1, "add").maximum(1)
    return total / counts if x.dtype.is_floating_point else total // counts


def _index_reduce(n: Node, x: Value, dim: int, indices: Value, source: Value, *rest: Any) -> Value:
    source = source.at_least_1d()
    return _scatter_reduce(n, x, dim, indices.along(dim, source.rank).broadcast(source.shape), source, *rest)


def _slice_scatter(
    n: Node, x: Value, source: Value, dim: int, start: Size | None, end: Size | None, step: int
) -> Value:
    first, count = span(x.shape[dim], start, end, step)
    n.require(sizes.equal(count, source.shape[dim]), "the source must be as long as the slice")
    # A few rows, such as a cache's newest, are written in place. More are better fused with their producer.
    may_be_few = count != x.shape[dim] and ir.scalar("le", count * 4, x.shape[dim]) is not False
    is_few = may_be_few and x.axis(dim) < x.rank - 1
    if step != 1 or is_few:
        indices = n.positions(source.shape[dim]) * step + first
        return _index_put(n, x, [*[None] * x.axis(dim), indices], source, False)
    after = first + source.shape[dim]
    parts = [x.slice(dim, 0, first), source.cast(x.dtype), x.slice(dim, after, x.shape[dim] - after)]
    return concatenate([part for part in parts if part is parts[1] or part.shape[dim] != 0], dim)


def _select_scatter(n: Node, x: Value, source: Value, dim: int, index: Size) -> Value:
    return _index_put(n, x, [*[None] * x.axis(dim), n.scalar(index, torch.int64)], source, False)


def _masked_select(n: Node, x: Value, mask: Value) -> Value:
    shape = where(mask, x, x).shape
    return _index(n, x.broadcast(shape).flatten(), [mask.broadcast(shape).flatten()])


def _masked_scatter(n: Node, x: Value, mask: Value, source: Value) -> Value:
    shape = where(mask, x, x).shape
    mask = mask.broadcast(shape)
    if source.count == 0:
        n.require(~mask, "the mask selects elements, but the source has none")
        return x.broadcast(shape)
    places = mask.cast(torch.int64).call("cumsum").reshape(shape) - 1
    return where(mask, source.flatten().take(places.maximum(0), 0), x)


def _diagonal_indices(
    n: Node, x: Value, offset: int, first: int, second: int
) -> tuple[list[int], list[Value]]:
    """An order of the axes that ends with these two, and the indices into those."""
    axes = [x.axis(first), x.axis(second)]
    row, column = max(-offset, 0), max(offset, 0)
    steps = n.positions(sizes.greatest(sizes.least(x.shape[first] - row, x.shape[second] - column), 0))
    return [axis for axis in range(x.rank) if axis not in axes] + axes, [steps + row, steps + column]


def _diagonal(n: Node, x: Value, *place: int) -> Value:
    order, indices = _diagonal_indices(n, x, *place)
    return _index(n, x.transpose(order), [*[None] * (x.rank - 2), *indices])


def _diagonal_scatter(n: Node, x: Value, source: Value, *place: int) -> Value:
    order, indices = _diagonal_indices(n, x, *place)
    written = _index_put(n, x.transpose(order), [*[None] * (x.rank - 2), *indices], source, False)
    return written.transpose(inverse_order(order))


def _unfold(n: Node, x: Value, dim: int, length: int, step: int) -> Value:
    if not x.rank:
        return x.flatten().slice(0, 0, length)
    starts = n.positions((x.shape[dim] - length) // step + 1) * step
    return x.take(starts.insert_axis(1) + n.positions(length), dim).move_axis(x.axis(dim) + 1, -1)


def _put(n: Node, x: Value, indices: Value, values: Value, accumulates: bool) -> Value:
    return _index_put(n, x.flatten(), [indices.flatten()], values.flatten(), accumulates).reshape(x.shape)


def _segments(n: Node, starts: Value, count: Size) -> Value:
    """For each position below `count`, the number of the last segment that starts there or before."""
    marks = _scatter(n, n.full([count + 1], 0, torch.int64), 0, starts, 1, "add")
    return marks.call("cumsum").slice(0, 0, count) - 1


def _repeat_interleave(n: Node, repeats: Value, count: Size | None) -> Value:
    repeats = repeats.cast(torch.int64)
    total = read_size(repeats.call("sum"))
    n.require(repeats >= 0, "repeats cannot be negative")
    if count is not None:
        n.require(sizes.equal(count, total), "output_size must be the sum of the repeats")
    return _segments(n, repeats.call("cumsum", exclusive=True), total if count is None else count)


def _embedding_bag(
    n: Node,
    table: Value,
    indices: Value,
    offsets: Value,
    _scales: bool,
    mode: int,
    _sparse: bool,
    weights: Value | None,
    has_last_offset: bool,
    padding: int,
) -> list[Value | None]:
    rows = _take(table, 0, indices)
    if weights is not None:
        rows = rows * weights.insert_axis(1)
    # What belongs to no bag goes into one more, which is dropped.
    count = offsets.shape[0] - int(has_last_offset)
    bags = where(indices.equals(padding), count, _segments(n, offsets, indices.shape[0]))
    totals = n.full(replaced(rows.shape, 0, count + 1), 0, rows.dtype)
    totals = _index_reduce(n, totals, 0, bags, rows, ("sum", "mean", "amax")[mode], mode == 0)
    return n.for_inference(totals.slice(0, 0, count))


CONVERTERS: Converters = {
    "_embedding_bag _embedding_bag_forward_only": _embedding_bag,
    "_unsafe_index.Tensor index.Tensor": _index,
    "_unsafe_index_put index_put": _index_put,
    "diagonal": _diagonal,
    "diagonal_scatter": _diagonal_scatter,
    "embedding": lambda n, table, indices, *_: _take(table, 0, indices),
    "gather": _gather,
    "index_reduce": _index_reduce,
    "index_select": lambda n, x, dim, indices: _take(x, dim, indices.at_least_1d()),
    "masked_scatter": _masked_scatter,
    "masked_select": _masked_select,
    "nonzero": lambda n, x: x.call("nonzero"),
    "put": _put,
    "repeat_interleave.Tensor": _repeat_interleave,
    "scatter.reduce scatter.src scatter.value scatter.value_reduce": _scatter,
    "scatter_add": functools.partial(_scatter, combine="add"),
    "scatter_reduce.two": _scatter_reduce,
    "select_scatter": _select_scatter,
    "slice_scatter": _slice_scatter,
    "take": lambda n, x, indices: x.flatten().take(indices, 0),
    "unfold unfold_copy": _unfold,
}
