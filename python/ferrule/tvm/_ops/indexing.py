"""Operators that select elements, or write to those that are selected."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from ferrule import ir, ops
from ferrule._errors import InvalidValueError
from ferrule.tvm._expressions import Call, Expr, ExprLike
from ferrule.tvm._operator import Dynamic, Operand, Operands, attribute, operator
from ferrule.tvm._ops import common
from ferrule.tvm._ops.common import (
    Ints,
    Size,
    Sizes,
    axis_of,
    cast,
    dtype_of,
    integers,
    move_axis,
    rank,
    scalar,
    shape,
)
from ferrule.tvm._scalars import SizeLike

_FAR = 2**62
_Bounds: TypeAlias = Expr | Sequence[SizeLike | None]


def _span(data: ir.Expr, axis: int, start: ir.Expr, end: ir.Expr, step: ir.Expr) -> ir.Expr:
    """The positions that a slice selects, for bounds that are tensors."""
    size, backward = scalar(shape(data)[axis], "int64"), cast(step < 0, "int64")
    start, end = (
        ops.minimum(ops.maximum(ops.where(x < 0, x + size, x), -backward), size - backward)
        for x in (start, end)
    )
    return ops.arange(start, end, step)


def _length(bounds: ir.Expr | Sizes) -> Any:
    return shape(bounds)[0] if isinstance(bounds, ir.Expr) else len(bounds)


@operator("strided_slice")
def _strided_slice(
    data: Operand,
    begin: Dynamic[Sizes],
    end: Dynamic[Sizes],
    strides: Dynamic[Ints],
    axes: Ints | None,
    slice_mode: str,
) -> ir.Expr:
    by_size = common.choice("slice_mode", slice_mode, end=False, size=True)
    strides = () if by_size else strides
    count = max(_length(begin), _length(end))
    axes = tuple(axis_of(axis, rank(data)) for axis in (range(count) if axes is None else axes))
    if not (isinstance(begin, ir.Expr) or isinstance(end, ir.Expr) or isinstance(strides, ir.Expr)):
        steps = [*strides, *[1] * len(axes)][: len(axes)]
        starts = [*begin, *(0 if step > 0 else _FAR for step in steps[len(begin) :])]
        ends = [*end, *(-1 if by_size else _FAR if step > 0 else -_FAR for step in steps[len(end) :])]
        if by_size:
            ends = [
                _FAR if isinstance(size, int) and size < 0 else start + size
                for start, size in zip(starts, ends, strict=True)
            ]
        return ops.strided_slice(data, starts, ends, steps, axes)

    def entry(values: ir.Expr | Sizes, i: int, absent: int) -> ir.Expr:
        if isinstance(values, ir.Expr):
            return (
                cast(ops.take(values, ir.Constant(i)), "int64")
                if i < shape(values)[0]
                else scalar(absent, "int64")
            )
        return scalar(values[i] if i < len(values) else absent, "int64")

    result = data
    for i, axis in enumerate(axes):
        start, stop, step = entry(begin, i, 0), entry(end, i, _FAR), entry(strides, i, 1)
        stop = ops.where(stop < 0, _FAR, start + stop) if by_size else stop
        result = ops.take(result, _span(data, axis, start, stop, step), axis)
    return result


def strided_slice(
    data: ExprLike,
    begin: _Bounds,
    end: _Bounds,
    strides: _Bounds | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
) -> Call:
    begin, end, strides = map(attribute, (begin, end, () if strides is None else strides))
    steps = tuple(1 if step is None else step for step in strides) if isinstance(strides, tuple) else strides

    def filled(bounds: _Bounds, forward: int, backward: int) -> _Bounds:
        if not isinstance(bounds, tuple) or not isinstance(steps, tuple):
            return bounds
        signs = zip(bounds, (*steps, *[1] * len(bounds)), strict=False)
        return [(forward if step > 0 else backward) if bound is None else bound for bound, step in signs]

    return _strided_slice(data, filled(begin, 0, _FAR), filled(end, _FAR, -_FAR), steps, axes, slice_mode)


@operator("strided_set")
def strided_set(
    data: Operand,
    v: Operand,
    begin: Dynamic[Sizes],
    end: Dynamic[Sizes],
    strides: Dynamic[Ints | None] = None,
) -> ir.Expr:
    count = math.prod(shape(data))
    offsets: ir.Expr = ops.reshape(ops.iota([count]), shape(data))
    offsets = _strided_slice.translate(offsets, begin, end, () if strides is None else strides, None, "end")
    written = ops.scatter_nd(ops.reshape(data, [count]), ops.expand_dims(offsets, -1), v)
    return ops.reshape(written, shape(data))


@operator("slice_like")
def slice_like(data: Operand, shape_like: Operand, axes: Ints | None = None) -> ir.Expr:
    sizes, like = list(shape(data)), shape(shape_like)
    for axis in range(min(len(sizes), len(like))) if axes is None else (axis_of(x, len(sizes)) for x in axes):
        sizes[axis] = like[axis_of(axis, len(like))]
    return ops.slice(data, [0] * len(sizes), sizes, [1] * len(sizes))


@operator("take")
def take(
    data: Operand, indices: Operand, axis: int | None = None, batch_dims: int | str = 0, mode: str = "clip"
) -> ir.Expr:
    if isinstance(batch_dims, str):  # Before 0.8 the mode came fourth.
        mode, batch_dims = batch_dims, 0
    if axis is None:
        data, axis = ops.reshape(data, [math.prod(shape(data))]), 0
    axis = axis_of(axis, rank(data))
    size, given = scalar(shape(data)[axis], "int64"), cast(integers(indices), "int64")
    given = common.choice(
        "mode", mode, clip=ops.maximum(ops.minimum(given, size - 1), 0), wrap=given % size, fast=given
    )
    if not batch_dims:
        return ops.take(data, given, axis)
    batch_dims += rank(indices) if batch_dims < 0 else 0
    taken = ops.gather_nd(move_axis(data, axis, batch_dims), ops.expand_dims(given, -1), batch_dims)
    own, between = range(batch_dims, rank(indices)), range(rank(indices), rank(indices) + axis - batch_dims)
    return ops.transpose(taken, [*range(batch_dims), *between, *own, *range(between.stop, rank(taken))])


@operator("gather")
def gather(data: Operand, axis: int, indices: Operand) -> ir.Expr:
    return ops.take_along(data, indices, axis)


@operator("gather_nd")
def gather_nd(data: Operand, indices: Operand, batch_dims: int = 0, index_rank: int | None = None) -> ir.Expr:
    """The coordinates lie along the first axis."""
    return ops.gather_nd(data, cast(move_axis(indices, 0, -1), "int64"), batch_dims)


@operator("adv_index")
def adv_index(inputs: Operands) -> ir.Expr:
    data, *indices = inputs
    zero = sum((cast(integers(index), "int64") * 0 for index in indices), scalar(0, "int64"))
    return ops.gather_nd(data, ops.stack([cast(index, "int64") + zero for index in indices], -1))


def _combiner(reduction: str) -> str:
    return common.choice("the reduction", reduction, update="", add="add", mul="mul", min="min", max="max")


@operator("scatter_elements")
def scatter_elements(
    data: Operand, indices: Operand, updates: Operand, axis: int = 0, reduction: str = "update"
) -> ir.Expr:
    if reduction != "mean":
        return ops.scatter_along(data, indices, updates, axis, _combiner(reduction))
    # TVM halves the sum at each update, so a value counts half as much for each one that comes after it.
    axis, dtype = axis_of(axis, rank(data)), dtype_of(common.floats(data))
    places = cast(indices, "int64")
    places = ops.where(places < 0, places + scalar(shape(data)[axis], "int64"), places)
    own, other = ops.expand_dims(places, axis + 1), ops.expand_dims(places, axis)
    is_later = ops.eq(own, other) & (_positions(own, axis) < _positions(other, axis + 1))
    half, later = scalar(0.5, dtype), ops.sum(cast(is_later, "int64"), axis + 1)
    kept = ops.scatter_along(data, indices, ops.broadcast(half, shape(updates)), axis, "mul")
    return ops.scatter_along(kept, indices, updates * ops.power(half, cast(later + 1, dtype)), axis, "add")


@operator("scatter")
def scatter(data: Operand, indices: Operand, updates: Operand, axis: int) -> ir.Expr:
    return ops.scatter_along(data, indices, updates, axis)


@operator("scatter_add")
def scatter_add(data: Operand, indices: Operand, updates: Operand, axis: int) -> ir.Expr:
    return ops.scatter_along(data, indices, updates, axis, "add")


@operator("scatter_nd")
def scatter_nd(data: Operand, indices: Operand, updates: Operand, mode: str = "update") -> ir.Expr:
    return ops.scatter_nd(data, move_axis(indices, 0, -1), updates, _combiner(mode))


@operator("argwhere")
def argwhere(condition: Operand) -> ir.Expr:
    return cast(ops.nonzero(condition), "int32")


def _positions(x: ir.Expr, axis: int) -> ir.Expr:
    return ops.iota([size if i == axis else 1 for i, size in enumerate(shape(x))], axis)


@operator("one_hot")
def one_hot(
    indices: Operand,
    on_value: Operand,
    off_value: Operand,
    depth: Dynamic[Size],
    axis: int,
    dtype: str | None,
) -> ir.Expr:
    wanted = ops.expand_dims(cast(indices, "int64"), axis)

    def encode(sizes: Sizes) -> ir.Expr:
        at = axis_of(axis, rank(wanted))
        places = ops.iota([sizes[0] if i == at else 1 for i in range(rank(wanted))], at)
        return ops.where(ops.eq(wanted, places), cast(on_value, dtype), cast(off_value, dtype))

    return common.with_sizes(depth, encode)


@operator("sequence_mask")
def sequence_mask(data: Operand, valid_length: Operand, mask_value: float = 0, axis: int = 0) -> ir.Expr:
    if axis not in (0, 1):
        raise InvalidValueError(f"the axis of time must be 0 or 1, not {axis}")
    lengths = common.along(cast(valid_length, "int64"), 1 - axis, data, "valid_length")
    return ops.where(_positions(data, axis) < lengths, data, scalar(mask_value, dtype_of(data)))


@operator("reverse_sequence")
def reverse_sequence(data: Operand, seq_lengths: Operand, seq_axis: int = 1, batch_axis: int = 0) -> ir.Expr:
    axis = axis_of(seq_axis, rank(data))
    at, lengths = (
        _positions(data, axis),
        common.along(cast(seq_lengths, "int64"), batch_axis, data, "seq_lengths"),
    )
    lengths = ops.minimum(lengths, scalar(shape(data)[axis], "int64"))
    return ops.take_along(
        data, ops.broadcast(ops.where(at < lengths, lengths - 1 - at, at), shape(data)), axis
    )


@operator("unravel_index")
def unravel_index(indices: Operand, shape: Operand) -> ir.Expr:
    sizes = ops.expand_dims(cast(shape, dtype_of(indices)), range(1, rank(indices) + 1))
    coordinates: ir.Expr = indices // ops.flip(ops.cumprod(ops.flip(sizes, 0), 0, exclusive=True), 0) % sizes
    return coordinates
