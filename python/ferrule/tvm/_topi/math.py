"""TOPI's arithmetic, reductions and rearrangements."""

import functools
import string
from collections.abc import Callable, Iterable, Sequence

from numpy.typing import DTypeLike

from ferrule._arguments import as_list
from ferrule.tvm import _intrinsics as intrinsics
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import Span, in_relax
from ferrule.tvm._containers import Array
from ferrule.tvm._operator import PlainOperator
from ferrule.tvm._ops import elementwise, indexing, layers, reductions, shapes
from ferrule.tvm._refusals import refuse
from ferrule.tvm._relax import ops as relax_ops
from ferrule.tvm._scalars import PrimExpr, ScalarLike, ShapeLike
from ferrule.tvm._tensors import Tensor, TensorLike, add, apply, apply_any, as_tensor, binary, compute
from ferrule.tvm._topi.common import renamed

floor_divide = binary(elementwise.floor_divide, scalars.FloorDiv)
mod = binary(elementwise.mod, scalars.Mod)
floor_mod = binary(elementwise.floor_mod, scalars.FloorMod)
maximum = binary(elementwise.maximum, scalars.Max)
minimum = binary(elementwise.minimum, scalars.Min)
equal = binary(elementwise.equal, scalars.EQ)
not_equal = binary(elementwise.not_equal, scalars.NE)
less = binary(elementwise.less, scalars.LT)
less_equal = binary(elementwise.less_equal, scalars.LE)
greater = binary(elementwise.greater, scalars.GT)
greater_equal = binary(elementwise.greater_equal, scalars.GE)
logical_and = binary(elementwise.logical_and, scalars.And)
logical_or = binary(elementwise.logical_or, scalars.Or)
logical_xor = binary(elementwise.logical_xor, scalars.Xor)
bitwise_and = binary(elementwise.bitwise_and, scalars.And)
bitwise_or = binary(elementwise.bitwise_or, scalars.Or)
bitwise_xor = binary(elementwise.bitwise_xor, scalars.Xor)
left_shift = binary(elementwise.left_shift, scalars.ShiftLeft)
right_shift = binary(elementwise.right_shift, scalars.ShiftRight)
power = binary(elementwise.power, intrinsics.power)

abs = renamed(elementwise.abs, "x")
acos = renamed(elementwise.acos, "x")
acosh = renamed(elementwise.acosh, "x")
asin = renamed(elementwise.asin, "x")
asinh = renamed(elementwise.asinh, "x")
atan = renamed(elementwise.atan, "x")
atanh = renamed(elementwise.atanh, "x")
cos = renamed(elementwise.cos, "x")
cosh = renamed(elementwise.cosh, "x")
erf = renamed(elementwise.erf, "x")
exp = renamed(elementwise.exp, "x")
isfinite = renamed(elementwise.isfinite, "x")
isinf = renamed(elementwise.isinf, "x")
isnan = renamed(elementwise.isnan, "x")
log = renamed(elementwise.log, "x")
log2 = renamed(elementwise.log2, "x")
log10 = renamed(elementwise.log10, "x")
rsqrt = renamed(elementwise.rsqrt, "x")
sigmoid = renamed(elementwise.sigmoid, "x")
sign = renamed(elementwise.sign, "x")
sin = renamed(elementwise.sin, "x")
sinh = renamed(elementwise.sinh, "x")
sqrt = renamed(elementwise.sqrt, "x")
tan = renamed(elementwise.tan, "x")
tanh = renamed(elementwise.tanh, "x")
negative = renamed(elementwise.negative, "x")
floor = renamed(elementwise.floor, "x")
ceil = renamed(elementwise.ceil, "x")
trunc = renamed(elementwise.trunc, "x")
logical_not = renamed(elementwise.logical_not, "x")
bitwise_not = renamed(elementwise.bitwise_not, "x")
copy = renamed(elementwise.copy, "x")
fast_exp = renamed(elementwise.fast_exp, "x")
fast_erf = renamed(elementwise.fast_erf, "x")
fast_tanh = renamed(elementwise.fast_tanh, "x")
identity, reinterpret = renamed(elementwise.copy, "x"), renamed(elementwise.reinterpret, "x")
where = renamed(elementwise.where)


def cast(x: TensorLike, dtype: DTypeLike, span: Span | None = None) -> Tensor | scalars.PrimExpr:
    return apply(elementwise.cast, x, dtype) if isinstance(x, Tensor) else intrinsics.cast(x, dtype)


def round(x: Tensor) -> Tensor:
    return apply(relax_ops.round if in_relax.get() else elementwise.round, x)


def clip(x: Tensor, a_min: TensorLike, a_max: TensorLike) -> Tensor | PrimExpr:
    return maximum(minimum(x, as_tensor(a_max, x.dtype)), as_tensor(a_min, x.dtype))


def elemwise_sum(xs: Iterable[Tensor]) -> Tensor | PrimExpr:
    return functools.reduce(add, list[Tensor | PrimExpr](xs))


def full(shape: ShapeLike, dtype: DTypeLike, fill_value: ScalarLike) -> Tensor:
    filled: Tensor = compute(shape, lambda *_: scalars.as_scalar(fill_value).astype(dtype), "T_full")
    return filled


def full_like(x: Tensor, fill_value: ScalarLike) -> Tensor:
    return full(x.shape, x.dtype, fill_value)


def _reduced(
    operator: PlainOperator, data: Tensor, axis: int | Sequence[int] | None, keepdims: bool, *more: object
) -> Tensor:
    """An empty list of axes reduces nothing, which Relay says by excluding them all."""
    is_empty = isinstance(axis, list | tuple | Array) and not axis
    return apply(operator, data, list(range(data.ndim)) if is_empty else axis, keepdims, is_empty, *more)


def _reduction(operator: PlainOperator) -> Callable[..., Tensor]:
    return lambda data, axis=None, keepdims=False: _reduced(operator, data, axis, keepdims)


sum, prod, min, max = map(_reduction, (reductions.sum, reductions.prod, reductions.min, reductions.max))
all, any = _reduction(reductions.all), _reduction(reductions.any)
cumsum, cumprod = renamed(reductions.cumsum), renamed(reductions.cumprod)
sort, topk = renamed(reductions.sort), renamed(reductions.topk, dtype="int64")
collapse_sum = renamed(reductions.collapse_sum_to, "data", "target_shape")
searchsorted = renamed(
    reductions.searchsorted, "sorted_sequence", "values", "right", "out_dtype", dtype="int64"
)


def argmin(
    data: Tensor,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    select_last_index: bool = False,
) -> Tensor:
    return _reduced(reductions.argmin, data, axis, keepdims, select_last_index)


def argmax(
    data: Tensor,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    select_last_index: bool = False,
) -> Tensor:
    return _reduced(reductions.argmax, data, axis, keepdims, select_last_index)


def argsort(
    data: Tensor, valid_count: None = None, axis: int = -1, is_ascend: int = 1, dtype: DTypeLike = "float32"
) -> Tensor:
    if valid_count is not None:
        refuse("topi.argsort.valid_count")
    return apply(reductions.argsort, data, axis, is_ascend, dtype)


expand_dims, squeeze, transpose = (
    renamed(x, "a") for x in (shapes.expand_dims, shapes.squeeze, shapes.transpose)
)
reshape, repeat, tile = (renamed(x, "a") for x in (shapes.reshape, shapes.repeat, shapes.tile))
flip, arange, broadcast_to = (
    renamed(shapes.reverse, "a", axis=0),
    renamed(shapes.arange),
    renamed(shapes.broadcast_to),
)
concatenate, stack = renamed(shapes.concatenate, "a_tuple", axis=0), renamed(shapes.stack, "tensors", axis=0)
layout_transform, shape = renamed(shapes.layout_transform, "array"), renamed(shapes.shape_of, "array")
ndarray_size, trilu = renamed(shapes.ndarray_size, "array"), renamed(shapes.trilu)
meshgrid, strided_slice = renamed(shapes.meshgrid, "a_tuple"), renamed(indexing.strided_slice, "a")
take, gather, gather_nd = (
    renamed(indexing.take, "a"),
    renamed(indexing.gather),
    renamed(indexing.gather_nd, "a"),
)
strided_set, reverse_sequence = renamed(indexing.strided_set, "a"), renamed(indexing.reverse_sequence, "a")
scatter_elements, scatter_nd = renamed(indexing.scatter_elements), renamed(indexing.scatter_nd)
sequence_mask, unravel_index = renamed(indexing.sequence_mask), renamed(indexing.unravel_index)
_multibox_prior = renamed(layers._multibox_prior)


def split(ary: Tensor, indices_or_sections: int | ShapeLike, axis: int = 0) -> list[Tensor]:
    return as_list(apply_any(shapes.split, ary, indices_or_sections, axis))


def adv_index(data: Tensor, indices: Iterable[Tensor]) -> Tensor:
    return apply(indexing.adv_index, [data, *indices])


def one_hot(
    indices: Tensor, on_value: TensorLike, off_value: TensorLike, depth: int, axis: int, dtype: DTypeLike
) -> Tensor:
    return apply(indexing.one_hot, indices, as_tensor(on_value), as_tensor(off_value), depth, axis, dtype)


def expand_like(a: Tensor, shape_like: Tensor, axis: Iterable[int]) -> Tensor:
    added = sorted(int(one) % shape_like.ndim for one in axis)
    expanded: Tensor = broadcast_to(functools.reduce(expand_dims, added, a), shape_like.shape)
    return expanded


def matmul(a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    return apply(layers.matmul, a, b, None, scalars.common_dtype(a.dtype, b.dtype), transp_a, transp_b)


def einsum(subscripts: str, *operand: Tensor) -> Tensor:
    return apply(shapes.einsum, operand, subscripts)


def tensordot(a: Tensor, b: Tensor, axes: int | Sequence[int | Sequence[int]]) -> Tensor:
    pairs = (
        (range(a.ndim - axes, a.ndim), range(axes))
        if isinstance(axes, int)
        else [x if isinstance(x, Array) else as_list(x) for x in axes]
    )
    left, right = list(string.ascii_lowercase[: a.ndim]), list(string.ascii_uppercase[: b.ndim])
    for i, j in zip(*pairs, strict=True):
        right[j] = left[i]
    kept = [letter for letter in left + right if (letter in left) != (letter in right)]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)
