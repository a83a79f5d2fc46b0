"""Scalar expressions inside kernels."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ferrule import _core, ir
from ferrule._arguments import as_text, type_name
from ferrule._errors import InvalidTypeError, InvalidValueError, UnsupportedError

# The core's algebra recurses.
_DEEPEST = 1000


def apply(name: str, *operands: Any) -> "Expr":
    depth = 1 + max(x._depth if isinstance(x, Expr) else 0 for x in operands)
    if depth > _DEEPEST:
        raise UnsupportedError(f"an expression is nested over {_DEEPEST} deep; use a reduction or a loop")
    return Expr(_core.te.apply(name, [as_operand(x) for x in operands]), depth)


def _binary(name: str, reflected: bool = False) -> Any:
    return lambda a, b: apply(name, b, a) if reflected else apply(name, a, b)


class Expr:
    """A number that is known when the kernel runs. As in Python, `/` gives a float and `//` rounds down.

    A Python number takes the dtype of what it meets. So does an index, which widens integers to 32 bits or
    more. Use `&`, `|` and `~` on conditions.
    """

    __array_ufunc__ = None  # A numpy number beside one gives way.

    def __init__(self, node: _core.Scalar, depth: int = 0) -> None:
        self._node, self._depth = node, depth if node.op() not in ("const", "var") else 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._node.dtype()

    def astype(self, dtype: Any) -> "Expr":
        return Expr(_core.te.convert(self._node, dtype), self._depth + 1)

    def equal(self, other: Any) -> "Expr":
        return apply("eq", self, other)

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", reflected=True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", reflected=True)
    __mod__, __rmod__ = _binary("floormod"), _binary("floormod", reflected=True)
    __rpow__ = _binary("pow", reflected=True)
    __and__, __rand__ = _binary("and"), _binary("and", reflected=True)
    __or__, __ror__ = _binary("or"), _binary("or", reflected=True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", reflected=True)
    __lshift__, __rlshift__ = _binary("shl"), _binary("shl", reflected=True)
    __rshift__, __rrshift__ = _binary("shr"), _binary("shr", reflected=True)
    __lt__, __gt__ = _binary("lt"), _binary("lt", reflected=True)
    __le__, __ge__ = _binary("le"), _binary("le", reflected=True)

    def __pow__(self, exponent: Any) -> "Expr":
        if self.dtype.kind not in "iu" or not isinstance(exponent, int) or exponent < 0:
            return apply("pow", self, exponent)
        return (
            const(1, self.dtype)
            if exponent == 0
            else (self * self) ** (exponent // 2) * (self if exponent % 2 else 1)
        )

    def __neg__(self) -> "Expr":
        return apply("neg", self)

    def __pos__(self) -> "Expr":
        return self

    def __abs__(self) -> "Expr":
        return apply("abs", self)

    def __invert__(self) -> "Expr":
        return apply("not", self)

    def __eq__(self, other: Any) -> "Expr":  # type: ignore[override]
        return _Comparison(self, other, equal=True) if is_scalar(other) else NotImplemented

    def __ne__(self, other: Any) -> "Expr":  # type: ignore[override]
        return _Comparison(self, other, equal=False) if is_scalar(other) else NotImplemented

    def __hash__(self) -> int:
        return self._node.identity()

    def __bool__(self) -> bool:
        if (value := known_value(self)) is None:
            raise _undecided(self)
        return bool(value)

    def __repr__(self) -> str:
        return self._node.show()


class _Comparison(Expr):
    """Between two axes or sizes, Python may ask for its truth, as a list does. Then it is their identity."""

    def __init__(self, a: Expr, b: Any, equal: bool) -> None:
        same = a.equal(b)
        super().__init__((same if equal else ~same)._node, same._depth)
        both_named = isinstance(b, Expr) and (
            (isinstance(a, Axis) and isinstance(b, Axis)) or all(_core.te.is_size(x._node) for x in (a, b))
        )
        self._truth = (hash(a) == hash(b)) == equal if both_named else None

    def __bool__(self) -> bool:
        return super().__bool__() if self._truth is None else self._truth


class Axis(Expr):
    """A loop variable of a computation, by which a schedule names that loop."""

    def __init__(self, variable: _core.Scalar, start: Any = 0) -> None:
        super().__init__(apply("add", Expr(variable), start)._node)
        self._variable = variable

    @property
    def name(self) -> str:
        return self._variable.name()

    @property
    def extent(self) -> "Size":
        return as_size(_core.te.extent(self._variable))

    def __hash__(self) -> int:
        return self._variable.identity()

    def __repr__(self) -> str:
        return self.name


Size: TypeAlias = int | Expr


def _undecided(e: Expr) -> InvalidTypeError:
    return InvalidTypeError(
        f"{e} is known only when the kernel runs, so Python cannot branch on it; "
        "use te.if_then_else, te.minimum or te.maximum, and & | ~ for and, or, not"
    )


def is_scalar(value: object) -> bool:
    return isinstance(value, Expr | ir.Scalar | int | float | np.number | np.bool_)


def known_value(e: Expr) -> bool | int | float | None:
    return _core.te.constant(e._node)


def as_operand(value: Any) -> Any:
    """A node of the core, or a Python number, which is still free to take a dtype."""
    if isinstance(value, Expr):
        return value._node
    if isinstance(value, ir.Scalar):
        return value._handle
    if isinstance(value, np.generic) and is_scalar(value):
        return _core.te.convert(value.item(), value.dtype)
    if isinstance(value, int | float):
        return value
    explain = getattr(value, "_not_a_number", "")
    raise InvalidTypeError(f"a {type_name(value)} is not a number or an expression{explain}")


def as_node(value: Any) -> _core.Scalar:
    """Alone, an integer is an int64 and a float a float32."""
    operand = as_operand(value)
    return _core.te.convert(operand, _core.te.common_dtype([operand]))


def as_size(node: _core.Scalar) -> Size:
    value = _core.te.constant(node)
    return value if isinstance(value, int) else Expr(node)


def as_shape(shape: Any) -> list[_core.Scalar]:
    sizes = shape if isinstance(shape, Sequence) and not isinstance(shape, str) else [shape]
    return [as_node(operator.index(size) if isinstance(size, np.integer) else size) for size in sizes]


def var(name: str = "n") -> Expr:
    """A size that is known when the kernel runs."""
    return Expr(_core.te.size(as_text(name, "a size's name")))


def const(value: Any, dtype: Any = None) -> Expr:
    return Expr(as_node(value) if dtype is None else _core.te.convert(as_operand(value), dtype))


def min_value(dtype: Any) -> Expr:
    """The least value of the dtype; for a float, minus infinity."""
    return Expr(_core.te.identity("max", dtype))


def max_value(dtype: Any) -> Expr:
    return Expr(_core.te.identity("min", dtype))


def reduce_axis(bounds: Any, name: str = "k") -> Axis:
    """An axis to reduce over: `(start, end)`, or just the end."""
    limits = [as_size(node) for node in as_shape(bounds)]
    if len(limits) not in (1, 2):
        raise InvalidValueError(f"a reduce_axis has a start and an end, not {len(limits)} bounds")
    start, end = [0, *limits][-2:]
    return Axis(_core.te.axis(as_text(name, "an axis's name"), as_node(end - start)), start)
