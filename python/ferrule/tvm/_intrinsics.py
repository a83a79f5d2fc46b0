"""Functions of scalar expressions, and reducers."""

import builtins
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import ml_dtypes
from numpy.typing import DTypeLike

from ferrule import _core, te
from ferrule._arguments import as_list
from ferrule._errors import InvalidValueError
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import DataType, Node, Span, in_relax
from ferrule.tvm._containers import Array
from ferrule.tvm._scalars import PrimExpr, ScalarLike, as_scalar, folded

ScalarFunction: TypeAlias = Callable[..., PrimExpr]


def _function(core: Callable[..., te.Expr]) -> ScalarFunction:
    """Scripts may repeat the `dtype` of the result, which follows from the operands."""
    return lambda *operands, span=None, dtype=None: folded(PrimExpr(*scalars.combine(core, *operands)))


def _node(kind: ScalarFunction) -> ScalarFunction:
    return lambda *operands, span=None, dtype=None: folded(kind(*operands))


def _on_floats(core: Callable[[te.Expr], te.Expr]) -> ScalarFunction:
    return _function(lambda x: x if x.dtype.kind in "biu" else core(x))


def _truncated(x: te.Expr) -> te.Expr:
    whole: te.Expr = te.select(x < 0, te.ceil(x), te.floor(x))
    return whole


def _rounded_away(x: te.Expr) -> te.Expr:
    whole = _truncated(x)
    rounded: te.Expr = te.select(te.abs(x - whole) >= 0.5, te.select(x < 0, whole - 1, whole + 1), whole)
    return rounded


def _popcount(x: te.Expr) -> Any:
    return builtins.sum((x >> bit) & 1 for bit in range(8 * x.dtype.itemsize))


def _hypot(x: te.Expr, y: te.Expr) -> te.Expr:
    """Neither is squared, which could overflow."""
    large, small = te.maximum(te.abs(x), te.abs(y)), te.minimum(te.abs(x), te.abs(y))
    ratio = te.select(small.equal(large), 1, small / large)
    length: te.Expr = large * te.sqrt(1 + ratio * ratio)
    return length


exp, log, log1p, sqrt = _function(te.exp), _function(te.log), _function(te.log1p), _function(te.sqrt)
erf, sigmoid, abs = _function(te.erf), _function(te.sigmoid), _function(te.abs)
sin, cos, tan = _function(te.sin), _function(te.cos), _function(te.tan)
asin, acos, atan, atan2 = _function(te.asin), _function(te.acos), _function(te.atan), _function(te.atan2)
sinh, cosh, tanh = _function(te.sinh), _function(te.cosh), _function(te.tanh)
asinh, acosh, atanh = _function(te.asinh), _function(te.acosh), _function(te.atanh)
exp2, exp10, power = _function(lambda x: 2.0**x), _function(lambda x: 10.0**x), _function(lambda x, y: x**y)
log2 = _function(lambda x: te.log(x) / te.log(te.const(2, x.dtype)))
log10 = _function(lambda x: te.log(x) / te.log(te.const(10, x.dtype)))
rsqrt, hypot = _function(lambda x: 1 / te.sqrt(x)), _function(_hypot)
floor, ceil, nearbyint = _on_floats(te.floor), _on_floats(te.ceil), _on_floats(te.round)
trunc = _on_floats(_truncated)
round = _on_floats(lambda x: te.round(x) if in_relax.get() else _rounded_away(x))
isnan = _function(lambda x: ~x.equal(x))
isinf = _function(lambda x: te.abs(x).equal(te.max_value(x.dtype)) & (x.dtype.kind not in "biu"))
isfinite = _function(lambda x: (te.abs(x) < te.max_value(x.dtype)) | (x.dtype.kind in "biu"))
popcount = _function(_popcount)
likely = _function(lambda x: x)

add, subtract, multiply = _node(scalars.Add), _node(scalars.Sub), _node(scalars.Mul)
div, truncdiv, truncmod, fmod = _node(scalars.Div), _node(scalars.Div), _node(scalars.Mod), _node(scalars.Mod)
floordiv, floormod = _node(scalars.FloorDiv), _node(scalars.FloorMod)
indexdiv, indexmod = _node(scalars.FloorDiv), _node(scalars.FloorMod)
if_then_else, select = _node(scalars.Select), _node(scalars.Select)


def ceildiv(a: ScalarLike, b: ScalarLike, span: Span | None = None) -> PrimExpr:
    return floordiv(as_scalar(a) + b - 1, b)


def cast(x: Any, dtype: DTypeLike, span: Span | None = None) -> Any:
    return (as_scalar(x) if scalars.is_scalar(x) else x).astype(dtype)


def reinterpret(dtype: DTypeLike, value: ScalarLike, span: Span | None = None) -> PrimExpr:
    scalar = as_scalar(value)
    if DataType(dtype).bits != scalar.dtype.bits:
        raise InvalidValueError(f"the bits of a {scalar.dtype} are not those of a {dtype}")
    return PrimExpr(te.Expr(_core.te.bitcast(scalar._as(scalar.dtype)._node, DataType(dtype))))


def _joined(kind: ScalarFunction, conditions: tuple[ScalarLike, ...]) -> PrimExpr:
    if not conditions:
        raise InvalidValueError("there must be at least one condition")
    return folded(functools.reduce(kind, map(as_scalar, conditions)))


def all(*conditions: ScalarLike, span: Span | None = None) -> PrimExpr:
    return _joined(scalars.And, conditions)


def any(*conditions: ScalarLike, span: Span | None = None) -> PrimExpr:
    return _joined(scalars.Or, conditions)


def _limits(dtype: DTypeLike) -> Any:
    return (ml_dtypes.finfo if "float" in DataType(dtype) else ml_dtypes.iinfo)(DataType(dtype).dtype)


def min_value(dtype: DTypeLike, span: Span | None = None) -> PrimExpr:
    """For a float it is finite."""
    return scalars.const(_limits(dtype).min, dtype)


def max_value(dtype: DTypeLike, span: Span | None = None) -> PrimExpr:
    return scalars.const(_limits(dtype).max, dtype)


def var(name: str = "tindex", dtype: DTypeLike = "int32", span: Span | None = None) -> scalars.Var:
    return scalars.Var(name, dtype)


def size_var(name: str = "size", dtype: DTypeLike = "int32", span: Span | None = None) -> scalars.Var:
    return scalars.Var(name, dtype)


def simplify(expr: ScalarLike) -> PrimExpr:
    e = folded(as_scalar(expr))
    return e if isinstance(e, scalars.IntImm | scalars.FloatImm) else scalars.from_dim(e._value, e.dtype)


class Analyzer(Node):
    simplify = canonical_simplify = rewrite_simplify = staticmethod(simplify)

    def can_prove(self, expr: ScalarLike) -> bool:
        return isinstance(known := simplify(expr), scalars.IntImm) and bool(known.value)

    def can_prove_equal(self, a: ScalarLike, b: ScalarLike) -> bool:
        return self.can_prove(scalars.EQ(a, b))


class Reduce(Node):
    """One result of a reducer, which must be the whole of a `compute`."""

    def __init__(
        self,
        value: te.Reduction,
        source: Array[PrimExpr],
        axis: Array[PrimExpr],
        condition: PrimExpr,
        position: int,
        reducer: Callable[..., Any],
    ) -> None:
        self._reducer = reducer
        self._value, self.source, self.axis, self.condition = value, source, axis, condition
        self.value_index, self.dtype = position, source[position].dtype

    def _as_scalar(self) -> Any:
        return self._value.astype(self.dtype)  # It raises the core's error.

    def __repr__(self) -> str:
        return f"reduce(source={self.source}, axis={self.axis}, where={self.condition})"


def _reducer(core: te.Reducer, pairwise: ScalarFunction) -> Callable[..., Any]:
    def reducer(
        expr: Any, axis: Any, *more: Any, where: ScalarLike | None = None, init: ScalarLike | None = None
    ) -> Any:
        axes = Array(axis if isinstance(axis, Array) else as_list(axis))
        if not builtins.all(hasattr(type(x), "dom") for x in axes):
            return functools.reduce(pairwise, more, pairwise(expr, axis))
        if init is not None or len(more) > 1:
            raise InvalidValueError("a reducer takes no init; merge that value in a later compute")
        where = more[0] if more else where
        several = isinstance(expr, tuple | list | Array)
        source = Array(map(as_scalar, expr if several else [expr]))
        terms = tuple(term._as(term.dtype) for term in source)
        condition = as_scalar(True if where is None else where)
        results = as_list(core(terms if several else terms[0], [x._axis for x in axes], condition._value))
        reductions = tuple(
            Reduce(result, source, axes, condition, i, reducer) for i, result in enumerate(results)
        )
        return reductions if len(reductions) > 1 else reductions[0]

    return reducer


def comm_reducer(
    fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    def exact(results: ScalarLike | Sequence[ScalarLike]) -> list[te.Expr]:
        return [(x := as_scalar(result))._as(x.dtype) for result in as_list(results)]

    def side(values: te.Expr | tuple[te.Expr, ...]) -> PrimExpr | Array[PrimExpr]:
        return Array(map(PrimExpr, values)) if isinstance(values, tuple) else PrimExpr(values)

    core = te.comm_reducer(
        lambda a, b: exact(fcombine(side(a), side(b))),
        lambda *dtypes: exact(fidentity(*map(DataType, dtypes))),
        name,
    )
    return _reducer(core, fcombine)


sum, min, max = (
    _reducer(te.sum, add),
    _reducer(te.min, _node(scalars.Min)),
    _reducer(te.max, _node(scalars.Max)),
)
