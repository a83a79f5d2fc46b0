"""Scalar expressions: symbolic sizes, and arithmetic on them."""

from typing import Any, TypeAlias

import numpy as np

from ferrule import _core
from ferrule._arguments import as_text
from ferrule._errors import InvalidTypeError


def scalar(name: str, *operands: "Scalar | float | str") -> Any:
    """Applies an operation by name: `scalar("min", n, 8)`, `scalar("eq", n, m)`, or a dtype to convert.

    The result is simplified, so it may be a Python number.
    """
    return _core.apply_scalar(as_text(name, "an operation"), operands)


def _binary(name: str, reflected: bool = False) -> Any:
    return lambda a, b: scalar(name, b, a) if reflected else scalar(name, a, b)


class Scalar:
    """A size or a formula. Equal formulas are one object, so `n * m == m * n`, which is a plain bool."""

    _handle: _core.Scalar

    def __init__(self) -> None:
        raise InvalidTypeError("make a Scalar with ir.size or ir.scalar")

    @property
    def op(self) -> str:
        """`var`, `const`, `cast`, or the name of an operation."""
        return self._handle.op()

    @property
    def args(self) -> tuple[Any, ...]:
        return self._handle.args()

    @property
    def name(self) -> str:
        """Of a variable."""
        return self._handle.name()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._handle.dtype()

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", reflected=True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", reflected=True)
    __mod__, __rmod__ = _binary("floormod"), _binary("floormod", reflected=True)
    __lt__, __gt__ = _binary("lt"), _binary("lt", reflected=True)
    __le__, __ge__ = _binary("le"), _binary("le", reflected=True)
    __and__, __or__ = _binary("and"), _binary("or")

    def __neg__(self) -> Any:
        return scalar("neg", self)

    def __bool__(self) -> bool:
        raise InvalidTypeError(f"{self} is known only when the program runs")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scalar) and self._handle.identity() == other._handle.identity()

    def __hash__(self) -> int:
        return self._handle.identity()

    def __repr__(self) -> str:
        return self._handle.show()


# A string is the size of that name, and None is a size that is unknown.
Dim: TypeAlias = int | str | Scalar | None


def size(name: str, *, fresh: bool = False) -> Scalar:
    """The symbolic size that `name` stands for in a shape, or with `fresh`, one that nothing else names."""
    made: Scalar = _core.make_size(as_text(name, "a size's name"), bool(fresh))
    return made


def wrap(handle: _core.Scalar) -> Scalar:
    wrapper = object.__new__(Scalar)
    wrapper._handle = handle
    return wrapper
