"""TVM's scalar expressions. Each keeps its operands as written, beside the simplified value of the core."""

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from ferrule import _core, ir, te
from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError
from ferrule.ir._scalar import Dim, wrap
from ferrule.te._expr import apply, known_value
from ferrule.tvm._base import DataType, Node, Span


def _binary(name: str, reflected: bool = False) -> Callable[["PrimExpr", "ScalarLike"], "PrimExpr"]:
    def method(a: "PrimExpr", b: "ScalarLike") -> Any:
        if not is_scalar(b) and getattr(b, "ndim", None) != 0:
            return NotImplemented
        return folded(globals()[name](b, a) if reflected else globals()[name](a, b))

    return method


class PrimExpr(Node):
    """An index is an int64 in the core, whatever its `dtype` here."""

    __array_ufunc__ = None
    _fields: ClassVar[tuple[str, ...]] = ()  # What its constructor takes.

    def __init__(self, value: te.Expr, dtype: DTypeLike | None = None) -> None:
        self._value, self.dtype = value, DataType(value.dtype if dtype is None else dtype)

    def _as(self, dtype: str) -> te.Expr:
        """Its value as exactly this dtype."""
        return self._value.astype(dtype)

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __floordiv__, __rfloordiv__ = _binary("FloorDiv"), _binary("FloorDiv", reflected=True)
    __mod__, __rmod__ = _binary("FloorMod"), _binary("FloorMod", reflected=True)
    __and__, __rand__ = _binary("And"), _binary("And", reflected=True)
    __or__, __ror__ = _binary("Or"), _binary("Or", reflected=True)
    __xor__, __rxor__ = _binary("Xor"), _binary("Xor", reflected=True)
    __lshift__, __rlshift__ = _binary("ShiftLeft"), _binary("ShiftLeft", reflected=True)
    __rshift__, __rrshift__ = _binary("ShiftRight"), _binary("ShiftRight", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _binary("LT"), _binary("LE"), _binary("GT"), _binary("GE")
    equal = _binary("EQ")

    def __neg__(self) -> "PrimExpr":
        return folded(PrimExpr(-self._value, self.dtype))

    def __invert__(self) -> "PrimExpr":
        return folded(Not(self))

    def __abs__(self) -> "PrimExpr":
        return folded(PrimExpr(abs(self._value), self.dtype))

    def __eq__(self, other: object) -> Any:
        return _Deferred(self, other, equal=True) if is_scalar(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return _Deferred(self, other, equal=False) if is_scalar(other) else NotImplemented

    __hash__ = Node.__hash__

    def __bool__(self) -> bool:
        return bool(self._value)

    def astype(self, dtype: DTypeLike, span: Span | None = None) -> "PrimExpr":
        return self if DataType(dtype) == self.dtype else folded(Cast(dtype, self))

    def __repr__(self) -> str:
        return repr(self._value)


class _HasScalar(Protocol):
    """Such as a tensor without axes."""

    def _as_scalar(self) -> PrimExpr: ...


Number: TypeAlias = float | np.number | np.bool_
ScalarLike: TypeAlias = PrimExpr | Number | _HasScalar
SizeLike: TypeAlias = int | PrimExpr
ShapeLike: TypeAlias = Sequence[SizeLike]


class _Imm(PrimExpr):
    _fields = ("dtype", "value")

    def __init__(self, dtype: DTypeLike, value: float, span: Span | None = None) -> None:
        self.value, dtype = value, DataType(dtype)
        super().__init__(te.const(self._as(dtype), "int64") if dtype in _INDICES else self._as(dtype), dtype)

    def _as(self, dtype: str) -> te.Expr:
        if isinstance(self.value, int) and self.value < 0 and dtype.startswith("uint"):
            return te.const(self.value, "int64").astype(dtype)
        is_too_large = isinstance(self.value, int) and self.value >= 2**63
        return (
            te.const(self.value - 2**64).astype("uint64").astype(dtype)
            if is_too_large
            else te.const(self.value, dtype)
        )

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


class IntImm(_Imm):
    def __index__(self) -> int:
        return int(self.value)


class FloatImm(_Imm):
    pass


class Var(PrimExpr):
    """An integer one is a size. Any other is a tensor without axes, which a kernel takes as an argument."""

    _fields = ("name", "dtype")
    _known: ClassVar[weakref.WeakValueDictionary[int, "Var"]] = weakref.WeakValueDictionary()

    def __init__(
        self,
        name: str = "tindex",
        dtype: DTypeLike = "int32",
        span: Span | None = None,
        value: te.Expr | None = None,
    ) -> None:
        self.name = self.name_hint = name
        self._holder = None if DataType(dtype) in _INDICES else te.placeholder((), dtype, name)
        if value is None:
            value = te.var(name) if self._holder is None else self._holder[()]
        super().__init__(value, dtype)
        self._known[hash(value)] = self

    def _identity(self) -> object:
        return "scalar", hash(self._value)


class Any_(PrimExpr):
    """A dimension that may be anything."""

    def __init__(self) -> None:
        super().__init__(te.var("?"), "int32")

    def __repr__(self) -> str:
        return "?"


class _Formula(PrimExpr):
    """One that comes from the core, in which equal formulas are one node."""

    def _identity(self) -> object:
        return "scalar", hash(self._value)


_INDICES = ("int32", "int64")


def _is_index(e: PrimExpr) -> bool:
    return e.dtype in _INDICES and _core.te.is_index(e._value._node)


@functools.cache
def common_dtype(*dtypes: str) -> DataType:
    """Among integers it is the widest, and of two as wide the unsigned one, as in C."""
    if all("int" in dtype for dtype in dtypes):
        return max(map(DataType, dtypes), key=lambda dtype: (dtype.bits, dtype.startswith("u")))
    return DataType(_core.te.common_dtype([_core.te.variable("x", dtype) for dtype in dtypes]))


def combine(function: Callable[..., te.Expr], *operands: ScalarLike) -> tuple[te.Expr, DataType]:
    """Applies a function of the core to the operands in their common dtype. Also gives the result's."""
    given = [as_scalar(operand) for operand in operands]
    dtype = common_dtype(*(x.dtype for x in given))
    if not all(map(_is_index, given)):
        result = function(*(x._as(dtype) for x in given))
        return result, DataType(result.dtype)
    result = function(*(x._value for x in given))
    return result, dtype if result.dtype == "int64" else DataType(result.dtype)


def _rounds_alike(a: te.Expr, b: te.Expr) -> bool:
    """Whether rounding toward zero is rounding down, which keeps an index in the core's algebra."""
    return a.dtype.kind in "iu" and bool(known_value(a >= 0) and known_value(b >= 0))


def _remainder(a: te.Expr, b: te.Expr) -> te.Expr:
    return a % b if _rounds_alike(a, b) else apply("rem", a, b)


def _quotient(a: te.Expr, b: te.Expr) -> te.Expr:
    if a.dtype.kind not in "iu":
        return apply("div", a, b)
    return apply("floordiv", a if _rounds_alike(a, b) else a - _remainder(a, b), b)


_SIGNS = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "Mod": "%", "And": "&&", "Or": "||"}
_SIGNS |= {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}


class _Binary(PrimExpr):
    _fields = ("a", "b")
    _function: ClassVar[Callable[[te.Expr, te.Expr], te.Expr]]

    def __init__(self, a: ScalarLike, b: ScalarLike, span: Span | None = None) -> None:
        self.a, self.b = as_scalar(a), as_scalar(b)
        super().__init__(*combine(type(self)._function, self.a, self.b))

    def __repr__(self) -> str:
        name = type_name(self)
        return (
            f"({self.a} {_SIGNS[name]} {self.b})" if name in _SIGNS else f"{name.lower()}({self.a}, {self.b})"
        )


def _binary_class(name: str, function: Callable[[te.Expr, te.Expr], te.Expr]) -> type[_Binary]:
    return type(name, (_Binary,), {"_function": function, "__module__": __name__})


Add, Sub = _binary_class("Add", operator.add), _binary_class("Sub", operator.sub)
Mul, Div, Mod = (
    _binary_class("Mul", operator.mul),
    _binary_class("Div", _quotient),
    _binary_class("Mod", _remainder),
)
FloorDiv, FloorMod = _binary_class("FloorDiv", operator.floordiv), _binary_class("FloorMod", operator.mod)
Min, Max = _binary_class("Min", te.minimum), _binary_class("Max", te.maximum)
EQ, NE = _binary_class("EQ", te.Expr.equal), _binary_class("NE", lambda a, b: ~a.equal(b))
LT, LE = _binary_class("LT", operator.lt), _binary_class("LE", operator.le)
GT, GE = _binary_class("GT", operator.gt), _binary_class("GE", operator.ge)
And, Or, Xor = (
    _binary_class("And", operator.and_),
    _binary_class("Or", operator.or_),
    _binary_class("Xor", operator.xor),
)
ShiftLeft, ShiftRight = (
    _binary_class("ShiftLeft", operator.lshift),
    _binary_class("ShiftRight", operator.rshift),
)


class _Deferred(PrimExpr):
    """What `==` and `!=` give. In a formula it compares values, and to Python it compares identities."""

    def __init__(self, a: PrimExpr, b: ScalarLike, equal: bool) -> None:
        self.a, self.b, self._equal, self.dtype = a, b, equal, DataType("bool")

    def asobject(self) -> PrimExpr:
        return (EQ if self._equal else NE)(self.a, self.b)

    asnode = asobject

    @functools.cached_property
    def _value(self) -> te.Expr:  # type: ignore[override]
        value: te.Expr = self.asobject()._value
        return value

    def __bool__(self) -> bool:
        a, b = self.a, self.b
        if isinstance(a, _Imm) and not (isinstance(b, PrimExpr) and not isinstance(b, _Imm)):
            return bool(a.value == getattr(b, "value", b)) == self._equal
        if isinstance(b, PrimExpr) and (isinstance(a, _Formula) or isinstance(b, _Formula)):
            return (hash(a._value) == hash(b._value)) == self._equal
        return a.same_as(b) == self._equal


class Not(PrimExpr):
    _fields = ("a",)

    def __init__(self, a: ScalarLike, span: Span | None = None) -> None:
        self.a = as_scalar(a)
        super().__init__(~self.a._as(self.a.dtype))


class Cast(PrimExpr):
    _fields = ("dtype", "value")

    def __init__(self, dtype: DTypeLike, value: ScalarLike, span: Span | None = None) -> None:
        self.value, dtype = as_scalar(value), DataType(dtype)
        keeps_index = dtype in _INDICES and _is_index(self.value)
        super().__init__(self.value._value if keeps_index else self.value._value.astype(dtype), dtype)


class Select(PrimExpr):
    """Like `if_then_else`, it reads nothing for the choice that it does not take."""

    _fields = ("condition", "true_value", "false_value")

    def __init__(
        self, condition: ScalarLike, true_value: ScalarLike, false_value: ScalarLike, span: Span | None = None
    ) -> None:
        self.condition, self.true_value, self.false_value = map(
            as_scalar, (condition, true_value, false_value)
        )
        choose = functools.partial(te.if_then_else, self.condition._value)
        super().__init__(*combine(choose, self.true_value, self.false_value))


def const(value: object, dtype: DTypeLike | None = None, span: Span | None = None) -> IntImm | FloatImm:
    value = value.value if isinstance(value, _Imm) else value
    if isinstance(value, np.generic | np.ndarray):
        value, dtype = value.item(), dtype or value.dtype
    if not isinstance(value, int | float):
        raise InvalidTypeError(f"a constant must be a number, not a {type_name(value)}")
    if dtype is None and not isinstance(value, bool):
        dtype = "float32" if isinstance(value, float) else "int32" if -(2**31) <= value < 2**31 else "int64"
    dtype = DataType(dtype or "bool")
    return FloatImm(dtype, float(value)) if "float" in dtype else IntImm(dtype, int(value))


def is_scalar(value: object) -> TypeGuard[PrimExpr | Number]:
    return isinstance(value, PrimExpr | int | float | np.number | np.bool_)


def as_scalar(value: object) -> PrimExpr:
    if isinstance(value, PrimExpr):
        return value
    if (convert := getattr(type(value), "_as_scalar", None)) is not None:
        scalar: PrimExpr = convert(value)
        return scalar
    if not is_scalar(value):
        raise InvalidTypeError(f"a {type_name(value)} is not a number or a scalar expression")
    return const(value)


def folded(e: PrimExpr) -> PrimExpr:
    """A constant if it is known."""
    return e if (value := known_value(e._value)) is None else const(value, e.dtype)


def to_dim(size: object) -> Any:
    """As the graph IR has it: an integer, an `ir.Scalar`, or None."""
    if isinstance(size, Any_):
        return None
    if not isinstance(size, PrimExpr):
        return size
    return wrap(size._value._node) if (value := known_value(size._value)) is None else value


def from_dim(size: Dim | te.Expr, dtype: str = "int32") -> PrimExpr:
    """Takes those, and the sizes of `ferrule.te`."""
    if not isinstance(size, ir.Scalar | te.Expr):
        return Any_() if size is None else const(size, None if dtype == "int32" else dtype)
    value = te.Expr(size._handle) if isinstance(size, ir.Scalar) else size
    if value._node.op() != "var":
        return _Formula(value, dtype if value.dtype == "int64" else None)
    known = Var._known.get(hash(value))
    return Var(value._node.name(), dtype, value=value) if known is None else known


def to_size(size: SizeLike) -> int | te.Expr | None:
    """As `ferrule.te` has it. A whole float, such as `n / 8` gives, is that integer."""
    if isinstance(dim := to_dim(size), float) and dim.is_integer():
        return int(dim)
    return te.Expr(dim._handle) if isinstance(dim, ir.Scalar) else dim
