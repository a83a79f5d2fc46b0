"""Operators that make tensors, or move their elements."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from ferrule import ir, ops
from ferrule._errors import InvalidValueError
from ferrule.tvm._base import Attributes
from ferrule.tvm._expressions import Call, ExprLike, TupleWrapper
from ferrule.tvm._operator import Dynamic, Operand, Operands, operator
from ferrule.tvm._ops import common
from ferrule.tvm._ops.common import (
    Amount,
    Axes,
    Ints,
    Size,
    Sizes,
    cast,
    dtype_of,
    listed,
    rank,
    scalar,
    with_sizes,
)

# ---- Making ----


@operator("full")
def full(fill_value: Operand, shape: Dynamic[Sizes] = (), dtype: str | None = "") -> ir.Expr:
    value = cast(common.require_rank(fill_value, 0, "the value"), dtype)
    return with_sizes(shape, lambda sizes: ops.broadcast(value, sizes))


@operator("zeros")
def zeros(shape: Dynamic[Sizes], dtype: str | None) -> ir.Expr:
    return full.translate(scalar(0, dtype), shape)


@operator("ones")
def ones(shape: Dynamic[Sizes], dtype: str | None) -> ir.Expr:
    return full.translate(scalar(1, dtype), shape)


@operator("full_like")
def full_like(data: Operand, fill_value: Operand) -> ir.Expr:
    return full.translate(fill_value, common.shape(data), dtype_of(data))


@operator("zeros_like")
def zeros_like(data: Operand) -> ir.Expr:
    return zeros.translate(common.shape(data), dtype_of(data))


@operator("ones_like")
def ones_like(data: Operand) -> ir.Expr:
    return ones.translate(common.shape(data), dtype_of(data))


@operator("arange")
def arange(
    start: Dynamic[Amount],
    stop: Dynamic[Amount | None] = None,
    step: Dynamic[Amount | None] = None,
    dtype: str | None = "float32",
) -> ir.Expr:
    bounds = (0, start, step) if stop is None else (start, stop, step)
    return ops.arange(*(scalar(1 if bound is None else bound, dtype) for bound in bounds))


@operator("shape_of")
def shape_of(data: Operand, dtype: str | None = "int32") -> ir.Expr:
    return cast(ops.shape_of(data), dtype)


@operator("ndarray_size")
def ndarray_size(data: Operand, dtype: str | None = "int32") -> ir.Expr:
    return scalar(math.prod(common.shape(data)), dtype)


@operator("meshgrid", results=lambda attrs: attrs["count"])
def _meshgrid(data: Operands, indexing: str, count: int) -> list[ir.Expr]:
    order = list(range(count))
    if common.choice("indexing", indexing, ij=False, xy=count > 1):
        order[:2] = 1, 0
    sizes = [math.prod(common.shape(data[i])) for i in order]
    return [
        ops.broadcast(ops.reshape(x, [size if i == axis else 1 for i, size in enumerate(sizes)]), sizes)
        for x, axis in zip(data, order, strict=True)
    ]


def meshgrid(data: Iterable[ExprLike], indexing: str = "ij") -> Call | TupleWrapper:
    return _meshgrid(data, indexing, len(list(data)))


# ---- Reshaping ----


def _decoded(old: Sequence[Size], codes: Sequence[Size], allowzero: bool) -> Iterator[Size]:
    """0 copies a size, -2 copies the rest, -3 merges two, and -4 splits one into the next two codes."""
    sizes, pending = iter(old), iter(codes)

    def take() -> Size:
        if (size := next(sizes, None)) is None:
            raise InvalidValueError(
                f"the new shape {list(codes)} uses more axes than the {len(old)} of the data"
            )
        return size

    for code in pending:
        if code == 0 and not allowzero:
            yield take()
        elif code == -2:
            yield from sizes
        elif code == -3:
            yield take() * take()
        elif code == -4:
            yield from _completed([next(pending, -1), next(pending, -1)], take())
        else:
            next(sizes, None)
            yield code


def _completed(sizes: list[Size], count: Size) -> list[Size]:
    """With any -1 worked out."""
    if sizes.count(-1) > 1:
        raise InvalidValueError(f"the shape {sizes} has more than one -1")
    others = math.prod(size for size in sizes if size != -1)
    return [(count // others if others != 0 else 0) if size == -1 else size for size in sizes]


@operator("reshape")
def reshape(data: Operand, newshape: Dynamic[Sizes], allowzero: bool = False) -> ir.Expr:
    old = common.shape(data)
    if not isinstance(newshape, ir.Expr):
        return ops.reshape(data, _completed(list(_decoded(old, listed(newshape), allowzero)), math.prod(old)))
    sizes, count = cast(newshape, "int64"), common.shape(newshape)[0]
    if not allowzero and isinstance(count, int):
        sizes = ops.where(ops.eq(sizes, 0), ops.values("int64", [count], [*old, *[0] * count][:count]), sizes)
    is_open = ops.eq(sizes, -1)
    sizes = ops.where(is_open, ops.prod(ops.shape_of(data)) // ops.prod(ops.where(is_open, 1, sizes)), sizes)
    return with_sizes(sizes, lambda known: ops.reshape(data, known))


@operator("contrib_reverse_reshape")
def reverse_reshape(data: Operand, newshape: Size | Sizes) -> ir.Expr:
    old = common.shape(data)
    codes: Sizes = listed(newshape)
    return ops.reshape(data, _completed(list(_decoded(old[::-1], codes[::-1], False))[::-1], math.prod(old)))


@operator("reshape_like")
def reshape_like(
    data: Operand,
    shape_like: Operand,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> ir.Expr:
    sizes = list(common.shape(data))
    sizes[lhs_begin:lhs_end] = common.shape(shape_like)[rhs_begin:rhs_end]
    return ops.reshape(data, sizes)


@operator("expand_dims")
def expand_dims(data: Operand, axis: int, num_newaxis: int = 1) -> ir.Expr:
    first = common.axis_of(axis, rank(data) + 1)
    return ops.expand_dims(data, range(first, first + num_newaxis))


@operator("squeeze")
def squeeze(data: Operand, axis: Axes | None = None) -> ir.Expr:
    return ops.squeeze(data, axis)


@operator("transpose")
def transpose(data: Operand, axes: Ints | None = None) -> ir.Expr:
    count = rank(data)
    return ops.transpose(data, [common.axis_of(axis, count) for axis in axes] if axes else range(count)[::-1])


@operator("layout_transform")
def layout_transform(data: Operand, src_layout: str, dst_layout: str) -> ir.Expr:
    return common.relayout(data, src_layout, dst_layout)


@operator("broadcast_to")
def broadcast_to(data: Operand, shape: Dynamic[Sizes]) -> ir.Expr:
    return with_sizes(shape, lambda sizes: common.with_shape(ops.broadcast(data, sizes), sizes, "the result"))


@operator("broadcast_to_like")
def broadcast_to_like(data: Operand, broadcast_type: Operand) -> ir.Expr:
    return broadcast_to.translate(data, common.shape(broadcast_type))


# ---- Joining, cutting and repeating ----


@operator("concatenate")
def concatenate(data: Operands, axis: int) -> ir.Expr:
    return ops.concatenate(data, axis)


@operator("stack")
def stack(data: Operands, axis: int) -> ir.Expr:
    return ops.stack(data, axis)


def _pieces(attrs: Attributes) -> int:
    cuts = attrs["indices_or_sections"]
    return len(cuts) + 1 if isinstance(cuts, tuple) else int(cuts)


@operator("split", results=_pieces)
def split(data: Operand, indices_or_sections: int | Sizes, axis: int = 0) -> list[ir.Expr]:
    whole, cuts = common.shape(data)[common.axis_of(axis, rank(data))], indices_or_sections
    if not isinstance(cuts, tuple):
        if cuts < 1:
            raise InvalidValueError(f"a tensor cannot be split into {cuts} sections")
        data = common.checked(
            data, ir.scalar("eq", whole % cuts, 0), f"{whole} does not divide into {cuts} sections"
        )
        bounds: list[Size] = [i * (whole // cuts) for i in range(cuts + 1)]
    else:
        bounds = [0, *cuts, whole]
    return [common.slice_axis(data, axis, start, end - start) for start, end in itertools.pairwise(bounds)]


@operator("repeat")
def repeat(data: Operand, repeats: int, axis: int | None) -> ir.Expr:
    if axis is None:
        data, axis = ops.reshape(data, [math.prod(common.shape(data))]), 0
    return ops.repeat(data, repeats, axis)


@operator("tile")
def tile(data: Operand, reps: Dynamic[Sizes]) -> ir.Expr:
    return with_sizes(reps, lambda counts: ops.tile(data, counts))


@operator("reverse")
def reverse(data: Operand, axis: int) -> ir.Expr:
    return ops.flip(data, axis)


@operator("trilu")
def trilu(data: Operand, k: Dynamic[Size], upper: bool = True) -> ir.Expr:
    return ops.triangle(data, scalar(k, "int64"), bool(upper))


@operator("einsum")
def einsum(data: Operands, equation: str) -> ir.Expr:
    return ops.einsum(data, equation)
