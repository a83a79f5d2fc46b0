"""`relax.op`. Most are Relay's translations under other names, with other defaults."""

import builtins
import math
from collections.abc import Callable
from typing import Any

from numpy.typing import DTypeLike

from ferrule import ir, ops
from ferrule._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ferrule.tvm._base import Attributes
from ferrule.tvm._expressions import Expr, ExprLike
from ferrule.tvm._operator import Dynamic, Operand, Operands, PlainOperator, Result, attribute, operator
from ferrule.tvm._ops import common, elementwise, indexing, reductions, shapes
from ferrule.tvm._ops.common import Amount, Axes, Ints, Size, Sizes, cast, dtype_of, rank, scalar
from ferrule.tvm._relax.expressions import prim_value
from ferrule.tvm._relax.types import ShapeExpr, ShapeType, TensorType
from ferrule.tvm._scalars import ScalarLike, SizeLike
from ferrule.tvm._views import RELAX

# ---- Element-wise ----


def _unary(name: str) -> PlainOperator:
    def translate(x: Operand) -> ir.Expr:
        return _UNARY[name](x)

    return operator(f"relax.{name}")(translate)


def _binary(name: str) -> PlainOperator:
    def translate(x1: Operand, x2: Operand) -> ir.Expr:
        return _BINARY[name](x1, x2)

    return operator(f"relax.{name}", dtypes=2, aligned=True, looks_through=True)(translate)


_UNARY = elementwise.UNARY | {
    "square": lambda x: x * x,
    "round": lambda x: ops.round(x) if common.is_float(x) else x,
}
_BINARY = elementwise.BINARY | {"atan2": ops.atan2, "log_add_exp": ops.logaddexp}

abs = _unary("abs")
acos = _unary("acos")
acosh = _unary("acosh")
asin = _unary("asin")
asinh = _unary("asinh")
atan = _unary("atan")
atanh = _unary("atanh")
cos = _unary("cos")
cosh = _unary("cosh")
erf = _unary("erf")
exp = _unary("exp")
isfinite = _unary("isfinite")
isinf = _unary("isinf")
isnan = _unary("isnan")
log = _unary("log")
log2 = _unary("log2")
log10 = _unary("log10")
rsqrt = _unary("rsqrt")
sigmoid = _unary("sigmoid")
sign = _unary("sign")
sin = _unary("sin")
sinh = _unary("sinh")
sqrt = _unary("sqrt")
tan = _unary("tan")
tanh = _unary("tanh")
negative = _unary("negative")
floor = _unary("floor")
ceil = _unary("ceil")
trunc = _unary("trunc")
round = _unary("round")
logical_not = _unary("logical_not")
bitwise_not = _unary("bitwise_not")
copy = _unary("copy")
fast_exp = _unary("fast_exp")
fast_erf = _unary("fast_erf")
fast_tanh = _unary("fast_tanh")
square = _unary("square")

add = _binary("add")
subtract = _binary("subtract")
multiply = _binary("multiply")
divide = _binary("divide")
floor_divide = _binary("floor_divide")
trunc_divide = _binary("trunc_divide")
mod = _binary("mod")
trunc_mod = _binary("trunc_mod")
floor_mod = _binary("floor_mod")
power = _binary("power")
maximum = _binary("maximum")
minimum = _binary("minimum")
equal = _binary("equal")
not_equal = _binary("not_equal")
less = _binary("less")
less_equal = _binary("less_equal")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
logical_and = _binary("logical_and")
logical_or = _binary("logical_or")
logical_xor = _binary("logical_xor")
bitwise_and = _binary("bitwise_and")
bitwise_or = _binary("bitwise_or")
bitwise_xor = _binary("bitwise_xor")
left_shift = _binary("left_shift")
right_shift = _binary("right_shift")
atan2 = _binary("atan2")
log_add_exp = _binary("log_add_exp")


@operator("relax.clip", sizes=1)
def clip(x: Operand, min: Dynamic[Amount], max: Dynamic[Amount]) -> ir.Expr:
    return elementwise.clip.translate(x, min, max)


@operator("relax.astype")
def astype(x: Operand, dtype: str | None) -> ir.Expr:
    return cast(x, dtype)


@operator("relax.ewise_fma", dtypes=3, aligned=True)
def ewise_fma(x1: Operand, x2: Operand, x3: Operand) -> ir.Expr:
    sizes = common.shape(x1)
    total: ir.Expr = x1 * common.with_shape(x2, sizes, "x2") + common.with_shape(x3, sizes, "x3")
    return total


@operator("relax.where", dtypes=slice(1, 3), aligned=True)
def where(condition: Operand, x1: Operand, x2: Operand) -> ir.Expr:
    return ops.where(condition, x1, x2)


def masked_fill(x: ExprLike, mask: ExprLike, value: ExprLike) -> Expr:
    return where(mask, full_like(x, value), x)


# ---- Statistics and search ----


def _statistic(name: str) -> PlainOperator:
    core: Callable[..., ir.Expr] = getattr(ops, name)
    options: dict[str, Any] = {"shown": _median_type} if name == "median" else {}

    def translate(x: Operand, axis: Axes | None = None, keepdims: bool = False) -> ir.Expr:
        return core(x, axis, bool(keepdims))

    return operator(f"relax.{name}", results=None, sizes=0, **options)(translate)


def _median_type(result: ir.TensorType, operands: list[ir.TensorType], attrs: Attributes) -> ir.Type:
    """At an unknown rank, Relax takes the median of everything for a pair, though it is never one."""
    if operands[0].rank is None and attrs["axis"] is None and attrs["keepdims"]:
        return ir.TupleType([result, ir.TensorType(dtype="int64", device=result.device)])
    return result


sum, prod, mean, min, max = map(_statistic, ("sum", "prod", "mean", "min", "max"))
variance, std, median, argmin, argmax = map(_statistic, ("variance", "std", "median", "argmin", "argmax"))


def _running(name: str, of_relay: PlainOperator) -> PlainOperator:
    def translate(
        data: Operand, axis: int | None = None, dtype: str | None = None, exclusive: bool = False
    ) -> ir.Expr:
        return of_relay.translate(data, axis, dtype, exclusive)

    return operator(f"relax.{name}")(translate)


cumsum, cumprod = _running("cumsum", reductions.cumsum), _running("cumprod", reductions.cumprod)


@operator("relax.sort")
def sort(x: Operand, axis: int = -1, descending: bool = False) -> ir.Expr:
    return ops.sort(x, axis, bool(descending))


@operator("relax.argsort")
def argsort(data: Operand, axis: int = -1, descending: bool = False, dtype: str | None = "int32") -> ir.Expr:
    return reductions.argsort.translate(data, axis, not descending, dtype)


@operator("relax.topk")
def topk(
    data: Operand,
    k: Size = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: str | None = "int32",
) -> ir.Expr:
    return reductions.topk.translate(data, k, axis, ret_type, not largest, dtype)


@operator("relax.bucketize", sizes=1)
def bucketize(
    input_tensor: Operand, boundaries: Operand, out_int32: bool = False, right: bool = False
) -> ir.Expr:
    found = ops.searchsorted(common.require_rank(boundaries, 1, "the boundaries"), input_tensor, bool(right))
    return cast(found, "int32" if out_int32 else None)


@operator("relax.nonzero")
def nonzero(x: Operand) -> ir.Expr:
    return ops.transpose(ops.nonzero(x), [1, 0])


# ---- Linear algebra ----


def _product_type(result: ir.TensorType, operands: list[Any], attrs: Attributes) -> ir.Type:
    """Relax has no formula for the size that two unrelated sizes broadcast to."""
    if isinstance(result.shape, tuple) and not set(result.shape) <= {
        size for x in operands for size in x.shape
    }:
        return ir.TensorType(dtype=result.dtype, rank=result.rank, device=result.device)
    return result


@operator("relax.matmul", dtypes=2, shown=_product_type)
def matmul(x1: Operand, x2: Operand, out_dtype: str | None = None) -> ir.Expr:
    return ops.matrix_product(cast(x1, out_dtype), cast(x2, out_dtype))


def linear(
    data: ExprLike, weight: ExprLike, bias: ExprLike | None = None, out_dtype: DTypeLike | None = None
) -> Expr:
    product = matmul(data, permute_dims(weight), out_dtype)
    return product if bias is None else add(product, bias)


@operator("relax.einsum", ranks=None, dtypes=None)
def einsum(operands: Operands, subscripts: str) -> ir.Expr:
    return ops.einsum(operands, subscripts)


@operator("relax.outer", dtypes=2)
def outer(x1: Operand, x2: Operand) -> ir.Expr:
    product: ir.Expr = ops.expand_dims(common.require_rank(x1, 1, "x1"), 1) * common.require_rank(x2, 1, "x2")
    return product


# ---- Those that take a shape, which may be held in a variable ----


def _taking_shape(
    name: str, position: int, **options: object
) -> Callable[[Callable[..., ir.Expr]], Callable[..., Expr]]:
    def decorate(translate: Callable[..., ir.Expr]) -> Callable[..., Expr]:
        core = operator(f"relax.{name}", results=None, sizes=0, **options)(translate)

        def call(*args: object, **keywords: object) -> Expr:
            given = list(args)
            shape = keywords.pop("shape") if "shape" in keywords else given.pop(position)
            if not isinstance(shape, Expr) or isinstance(shape, ShapeExpr):
                return core(*given[:position], attribute(shape), *given[position:], **keywords)
            if not isinstance(shape.ty, ShapeType):
                raise InvalidTypeError(f"relax.{name}: expected a shape, but got {shape.ty}")
            if shape.ty.ndim < 0:
                raise UnsupportedError(
                    f"relax.{name}: a shape must have a known ndim; give it one with match_cast"
                )
            sizes = shape.ty._node.dims or [ir.size("size", fresh=True) for _ in range(shape.ty.ndim)]
            inner = core(*given[:position], sizes, *given[position:], **keywords)
            whole = Expr._of(
                ir.Let([(None, ir.Narrow(shape._node, ir.ShapeType(sizes)))], inner._node), RELAX
            )
            whole.ty = TensorType(shape, inner.ty.dtype, inner.ty.vdevice)
            return whole

        return call

    return decorate


@_taking_shape("reshape", 1, looks_through=True)
def reshape(x: Operand, shape: Sizes) -> ir.Expr:
    if builtins.any(isinstance(size, int) and size < -1 for size in shape):
        raise InvalidValueError(f"the shape {list(shape)} has a negative size")
    return shapes.reshape.translate(x, shape)


@_taking_shape("broadcast_to", 1)
def broadcast_to(x: Operand, shape: Sizes) -> ir.Expr:
    return shapes.broadcast_to.translate(x, shape)


@_taking_shape("collapse_sum_to", 1)
def collapse_sum_to(data: Operand, shape: Sizes) -> ir.Expr:
    return reductions.collapse_sum_to.translate(data, shape)


@_taking_shape("full", 0)
def full(shape: Sizes, fill_value: Dynamic[Amount], dtype: str | None = None) -> ir.Expr:
    return shapes.full.translate(
        fill_value if isinstance(fill_value, ir.Expr) else scalar(fill_value, None), shape, dtype
    )


@_taking_shape("zeros", 0)
def zeros(shape: Sizes, dtype: str | None) -> ir.Expr:
    return shapes.zeros.translate(shape, dtype)


@_taking_shape("ones", 0)
def ones(shape: Sizes, dtype: str | None) -> ir.Expr:
    return shapes.ones.translate(shape, dtype)


# ---- Making ----


@operator("relax.full_like", sizes=1)
def full_like(x: Operand, fill_value: Operand, dtype: str | None = None) -> ir.Expr:
    return shapes.full.translate(fill_value, common.shape(x), dtype or dtype_of(x))


@operator("relax.zeros_like")
def zeros_like(x: Operand, dtype: str | None = None) -> ir.Expr:
    return shapes.zeros.translate(common.shape(x), dtype or dtype_of(x))


@operator("relax.ones_like")
def ones_like(x: Operand, dtype: str | None = None) -> ir.Expr:
    return shapes.ones.translate(common.shape(x), dtype or dtype_of(x))


@operator("relax.arange")
def _arange(bounds: tuple[Amount, ...], dtype: str | None) -> ir.Expr:
    start, stop, step = bounds
    return shapes.arange.translate(start, stop, step, dtype)


def arange(
    start: ScalarLike, end: ScalarLike | None = None, step: ScalarLike = 1, dtype: DTypeLike | None = None
) -> Expr:
    bounds = attribute([0, start, step] if end is None else [start, end, step])
    return _arange(
        bounds, dtype or ("float32" if builtins.any(isinstance(x, float) for x in bounds) else "int64")
    )


@operator("relax.eye")
def _eye(shape: Sizes, k: Size, dtype: str | None) -> ir.Expr:
    return cast(ops.eq(ops.iota(shape, 1) - ops.iota(shape, 0), k), dtype)


def eye(n: SizeLike, m: SizeLike | None = None, k: SizeLike = 0, dtype: DTypeLike = "float32") -> Expr:
    return _eye([n, n if m is None else m], k, dtype)


@operator("relax.eye_like")
def eye_like(x: Operand, k: Size = 0, dtype: str | None = None) -> ir.Expr:
    return _eye.translate(common.shape(common.require_rank(x, 2)), k, dtype or dtype_of(x))


@operator("relax.tril", sizes=1)
def tril(x: Operand, k: Dynamic[Size] = 0) -> ir.Expr:
    return shapes.trilu.translate(x, k, False)


@operator("relax.triu", sizes=1)
def triu(x: Operand, k: Dynamic[Size] = 0) -> ir.Expr:
    return shapes.trilu.translate(x, k, True)


@operator("relax.one_hot", sizes=1)
def _one_hot(
    indices: Operand,
    on_value: Dynamic[Amount],
    off_value: Dynamic[Amount],
    depth: Size,
    axis: int,
    dtype: str | None,
) -> ir.Expr:
    on, off = scalar(on_value, dtype), scalar(off_value, dtype)
    return indexing.one_hot.translate(common.integers(indices), on, off, depth, axis, dtype)


def one_hot(
    indices: ExprLike, on_value: Expr | ScalarLike, off_value: Expr | ScalarLike, depth: int, axis: int = -1
) -> Expr:
    dtype = on_value.ty.dtype if isinstance(on_value, Expr) else prim_value(on_value).dtype
    return _one_hot(indices, on_value, off_value, depth, axis, dtype)


def shape_of(expr: Expr) -> Expr:
    if not isinstance(expr.ty, TensorType):
        raise InvalidTypeError(f"relax.shape_of: expected a tensor, but got {expr.ty}")
    known = expr.ty.shape
    return (
        known
        if known is not None
        else Expr._of(ir.Narrow(ops.shape_of(expr._node), ShapeType(ndim=expr.ty.ndim)._node), RELAX)
    )


# ---- Moving elements ----


@operator("relax.permute_dims")
def permute_dims(x: Operand, axes: Ints | None = None) -> ir.Expr:
    return ops.transpose(
        x, range(rank(x))[::-1] if axes is None else [common.axis_of(i, rank(x)) for i in axes]
    )


@operator("relax.expand_dims")
def expand_dims(x: Operand, axis: Axes) -> ir.Expr:
    return ops.expand_dims(x, axis)


def _squeezed_type(result: ir.TensorType, operands: list[ir.TensorType], attrs: Attributes) -> ir.Type:
    """Without axes, the rank is known only if every size is."""
    shape = operands[0].shape
    is_fixed = operands[0].rank == 0 or (
        isinstance(shape, tuple) and builtins.all(isinstance(x, int) for x in shape)
    )
    return (
        result
        if is_fixed or attrs["axis"] is not None
        else ir.TensorType(dtype=result.dtype, device=result.device)
    )


@operator("relax.squeeze", shown=_squeezed_type)
def squeeze(x: Operand, axis: Axes | None = None) -> ir.Expr:
    """An axis that is named, and whose size is fixed but not 1, stays."""
    if axis is not None:
        sizes = [common.shape(x)[common.axis_of(one, rank(x))] for one in common.listed(axis)]
        axis = tuple(
            one
            for one, size in zip(common.listed(axis), sizes, strict=True)
            if size == 1 or not isinstance(size, int)
        )
    return ops.squeeze(x, axis)


@operator("relax.flatten", sizes=0)
def flatten(x: Operand) -> ir.Expr:
    return ops.reshape(x, [math.prod(common.shape(x))])


@operator("relax.concat", dtypes=None, aligned="axis")
def concat(tensors: Operands, axis: int | None = 0) -> ir.Expr:
    return ops.concatenate(
        [common.require_rank(x, 1) for x in tensors] if axis is None else tensors, axis or 0
    )


@operator("relax.stack", dtypes=None, aligned=True)
def stack(tensors: Operands, axis: int = 0) -> ir.Expr:
    return ops.stack(tensors, axis)


@operator("relax.split")
def split(x: Operand, indices_or_sections: int | Sizes, axis: int = 0) -> Result:
    """The sections may be uneven, and one alone is no tuple."""
    if not isinstance(cuts := indices_or_sections, tuple):
        if cuts < 1:
            raise InvalidValueError(f"a tensor cannot be split into {cuts} sections")
        length = (common.shape(x)[common.axis_of(axis, rank(x))] + cuts - 1) // cuts
        cuts = tuple(i * length for i in range(1, cuts))
    pieces = ops.split(x, [builtins.max(cut, 0) if isinstance(cut, int) else cut for cut in cuts], axis)
    return pieces if cuts else pieces[0]


@operator("relax.repeat")
def repeat(data: Operand, repeats: int, axis: int | None = None) -> ir.Expr:
    return shapes.repeat.translate(data, repeats, axis)


@operator("relax.tile")
def tile(data: Operand, repeats: Sizes) -> ir.Expr:
    return shapes.tile.translate(data, repeats)


@operator("relax.flip")
def flip(data: Operand, axis: Axes) -> ir.Expr:
    return ops.flip(data, axis)


@operator("relax.meshgrid")
def meshgrid(tensors: Operands, indexing: str = "ij") -> list[ir.Expr]:
    return shapes._meshgrid.translate([common.require_rank(x, 1) for x in tensors], indexing, len(tensors))


@operator("relax.collapse_sum_like", sizes=slice(1, 2))
def collapse_sum_like(data: Operand, collapse_target: Operand) -> ir.Expr:
    return reductions.collapse_sum_like.translate(data, collapse_target)


# ---- Indexing ----


def _without_variable(result: ir.TensorType, operands: list[ir.TensorType], attrs: Attributes) -> ir.Type:
    is_held = isinstance(result.shape, ir.Var)
    return ir.TensorType(dtype=result.dtype, rank=result.rank, device=result.device) if is_held else result


@operator("relax.take", shown=_without_variable)
def take(x: Operand, indices: Dynamic[int], axis: int | None = None, mode: str = "fast") -> ir.Expr:
    indices = indices if isinstance(indices, ir.Expr) else ir.Constant(indices)
    return indexing.take.translate(common.require_rank(x, 1) if axis is None else x, indices, axis, 0, mode)


@operator("relax.strided_slice", looks_through=True)
def strided_slice(
    x: Operand,
    axes: Ints,
    begin: Sizes,
    end: Sizes,
    strides: Ints | None = None,
    assume_inbound: bool = False,
) -> ir.Expr:
    return ops.strided_slice(x, begin, end, [1] * len(axes) if strides is None else strides, axes)


@operator("relax.dynamic_strided_slice", ranks=1)
def dynamic_strided_slice(x: Operand, begin: Operand, end: Operand, strides: Operand) -> ir.Expr:
    begin, end, strides = (
        common.with_shape(common.integers(bound), [rank(x)], "a bound") for bound in (begin, end, strides)
    )
    return indexing._strided_slice.translate(x, begin, end, strides, None, "end")


@operator("relax.gather_elements", sizes=slice(1, 2), ranks=None)
def gather_elements(data: Operand, indices: Operand, axis: int = 0) -> ir.Expr:
    return ops.take_along(data, indices, axis)


@operator("relax.gather_nd")
def gather_nd(data: Operand, indices: Operand, batch_dims: int = 0) -> ir.Expr:
    return ops.gather_nd(data, indices, batch_dims)


@operator("relax.index_tensor")
def index_tensor(data: Operand, indices: Operands) -> ir.Expr:
    return indexing.adv_index.translate([data, *indices])


@operator("relax.index_put", sizes=1)
def index_put(data: Operand, indices: Operands, values: Operand, accumulate: bool = False) -> ir.Expr:
    return ops.scatter_nd(data, ops.stack(indices, -1), values, "add" if accumulate else "")


@operator("relax.scatter_elements", sizes=1, ranks=1, dtypes=1)
def scatter_elements(
    data: Operand, indices: Operand, updates: Operand, axis: int = 0, reduction: str = "update"
) -> ir.Expr:
    return indexing.scatter_elements.translate(data, indices, updates, axis, reduction)


@operator("relax.scatter_nd", sizes=1, ranks=1, dtypes=1)
def scatter_nd(data: Operand, indices: Operand, updates: Operand, reduction: str = "update") -> ir.Expr:
    return ops.scatter_nd(data, indices, updates, indexing._combiner(reduction))


@operator("relax.reverse_sequence", sizes=1)
def reverse_sequence(data: Operand, seq_lengths: Operand, seq_axis: int = 1, batch_axis: int = 0) -> ir.Expr:
    return indexing.reverse_sequence.translate(data, seq_lengths, seq_axis, batch_axis)
