"""Operators that move elements without looking at them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ferrule._errors import UnsupportedError
from ferrule._torch import sizes
from ferrule._torch.node import Converter, Converters, Node
from ferrule._torch.sizes import Size
from ferrule._torch.tensors import numpy_dtype
from ferrule._torch.value import Operand, Value, concatenate, replaced, scalar, stack


def _view(n: Node, x: Value, shape: Sequence[Size]) -> Value:
    if -1 not in shape:
        return x.reshape(shape)
    axis = list(shape).index(-1)
    # Unlike a quotient, PyTorch's formula holds for a tensor with no elements too.
    traced = n.symbols.size(n.traced.shape[axis])
    size = x.count // math.prod(replaced(shape, axis, 1)) if traced is None else traced
    return x.reshape(replaced(shape, axis, size))


def _view_as_dtype(n: Node, x: Value, dtype: torch.dtype) -> Value:
    if dtype.itemsize != x.dtype.itemsize:
        raise UnsupportedError(f"viewing {x.dtype} as {dtype}, which has another width, is not supported")
    return x.cast(dtype) if dtype == torch.bool else x.call("bitcast", to=numpy_dtype(dtype))


def _expand(n: Node, x: Value, shape: Sequence[Size], _: bool) -> Value:
    return x.broadcast(1 if size == -1 else size for size in shape)


def _squeeze(n: Node, x: Value, dims: Sequence[int]) -> Value:
    if not x.rank:
        return x
    operand = n.source.args[0].meta["val"]
    dropped = [axis for axis in map(x.axis, dims) if statically_known_true(operand.shape[axis] == 1)]
    for axis in set(map(x.axis, dims)).difference(dropped):
        n.require(
            sizes.negation(sizes.equal(x.shape[axis], 1)),
            f"squeeze would drop axis {axis} now that it has size 1, but did not when the model was traced",
        )
    return x.drop_axes(dropped)


def _swap(n: Node, x: Value, a: int, b: int) -> Value:
    return x.transpose({x.axis(a): x.axis(b), x.axis(b): x.axis(a)}.get(i, i) for i in range(x.rank))


def span(size: Size, start: Size | None, end: Size | None, step: int) -> tuple[Size, Size]:
    """The first position and the count of Python's `start:end:step`."""

    def bound(given: Size) -> Any:
        if isinstance(given, int) and abs(given) >= sizes.BEYOND_ANY_SIZE:
            return size if given > 0 else 0
        return sizes.least(sizes.greatest(sizes.choose(given < 0, given + size, given), 0), size)

    first = bound(0 if start is None else start)
    return first, sizes.greatest(
        (bound(sizes.BEYOND_ANY_SIZE if end is None else end) - first + step - 1) // step, 0
    )


def _slice(n: Node, x: Value, dim: int, start: Size | None, end: Size | None, step: Size) -> Value:
    if not isinstance(step, int):
        raise UnsupportedError("a step that varies is not supported")
    first, count = span(x.shape[dim], start, end, step)
    # PyTorch knows the ranges of the sizes, so its formula is simpler, and agrees with those that follow.
    traced = n.symbols.size(n.traced.shape[dim])
    if traced is not None:
        n.require(sizes.equal(count, traced), f"a slice must have {traced} elements, as when it was traced")
    return x.slice(dim, first, count if traced is None else traced, step)


def _select(n: Node, x: Value, dim: int, index: Size) -> Value:
    return x.pick(dim, sizes.choose(index < 0, index + x.shape[dim], index))


def _split(n: Node, x: Value, lengths: Sequence[Size], dim: int) -> list[Value]:
    n.require(sizes.equal(sum(lengths), x.shape[dim]), f"the pieces must add up to {x.shape[dim]}")
    starts = itertools.accumulate(lengths, initial=0)
    return [x.slice(dim, start, length) for start, length in zip(starts, lengths, strict=False)]


def _cat(n: Node, parts: Sequence[Value], dim: int) -> Value:
    # An empty vector may be joined to anything.
    kept = [part for part in parts if part.shape != (0,)]
    return concatenate([part.cast(n.dtype) for part in kept], dim) if kept else parts[0]


def _pad(x: Value, amounts: Sequence[Size], mode: str, value: Operand = 0) -> Value:
    """The amounts are in pairs, from the last axis."""
    both = [*amounts, *[0] * (2 * x.rank - len(amounts))]
    fill = scalar(x.builder, value, x.dtype)
    return x.call("pad", fill, before=both[::2][::-1], after=both[1::2][::-1], mode=mode)


def _reflect(n: Node, x: Value, amounts: Sequence[Size]) -> Value:
    for i, amount in enumerate(amounts):
        n.require(amount < x.shape[-1 - i // 2], "the padding must be shorter than the axis that it reflects")
    return _pad(x, amounts, "reflect")


def _triangle(upper: bool) -> Converter:
    return lambda n, x, diagonal: x.call("triangle", n.scalar(diagonal, torch.int64), upper=upper)


CONVERTERS: Converters = {
    "_unsafe_view view": _view,
    "cat": _cat,
    "constant_pad_nd": lambda n, x, amounts, value: _pad(x, amounts, "constant", value),
    "expand": _expand,
    "flip": lambda n, x, dims: x.call("flip", axis=dims) if x.rank else x,
    "permute": lambda n, x, dims: x.transpose(map(x.axis, dims)),
    "reflection_pad1d reflection_pad2d reflection_pad3d": _reflect,
    "repeat": lambda n, x, repeats: x.call("tile", repeats=repeats),
    "replication_pad1d replication_pad2d replication_pad3d": lambda n, x, amounts: _pad(x, amounts, "edge"),
    "select.int": _select,
    "slice.Tensor": _slice,
    "split_with_sizes": _split,
    "squeeze": lambda n, x: _squeeze(n, x, range(x.rank)),
    "squeeze.dim": lambda n, x, dim: _squeeze(n, x, [dim]),
    "squeeze.dims": _squeeze,
    "stack": lambda n, parts, dim: stack([part.cast(n.dtype) for part in parts], dim),
    "t": lambda n, x: _swap(n, x, 0, -1),
    "transpose.int": _swap,
    "tril": _triangle(upper=False),
    "triu": _triangle(upper=True),
    "unsqueeze": lambda n, x, dim: x.insert_axis(dim),
    "view.dtype": _view_as_dtype,
}
