"""What all of TVM's objects share."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ferrule import _core
from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError, UnsupportedError
from ferrule.tvm._refusals import refuse

Attributes: TypeAlias = dict[str, Any]  # Those of an operator's call, by name.
FilePath: TypeAlias = str | os.PathLike[str]
_T = TypeVar("_T")

# Whether a kernel is being written for TVM 0.26, as any in Relax is. TOPI and scalars otherwise follow 0.19.
in_relax = ContextVar("in_relax", default=False)


@contextlib.contextmanager
def setting(variable: ContextVar[_T], value: _T) -> Iterator[None]:
    outer = variable.set(value)
    try:
        yield
    finally:
        variable.reset(outer)


class Node:
    """`==` is identity, unless a subclass says otherwise."""

    span: "Span | None" = None

    def _identity(self) -> object:
        return id(self)

    def same_as(self, other: object) -> bool:
        return isinstance(other, Node) and self._identity() == other._identity()

    def __eq__(self, other: object) -> Any:
        return self.same_as(other)

    def __hash__(self) -> int:
        return hash(self._identity())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f"{type_name(self)}.{name}")


class Span(Node):
    def __init__(self, source: "SourceName | str", line: int, *rest: int) -> None:
        """The rest are a column, or else the last line, the first column and the last."""
        self._fields = (source, line, *rest)
        self.source = self.source_name = source
        self.line = self.lineno = line
        self.end_line, self.column, self.end_column = rest if len(rest) == 3 else (line, rest[0], rest[0])
        self.col_offset = self.column


class SourceName(Node):
    def __init__(self, name: str) -> None:
        self.name = name


class DataType(str):
    """The name of a dtype."""

    __slots__ = ()

    def __new__(cls, dtype: DTypeLike) -> Self:
        if (known := _core.numpy_dtype({"uint1": "bool"}.get(str(dtype), dtype))) is None:
            raise InvalidTypeError(f"{dtype!r} is not a dtype")
        return super().__new__(cls, known.name)

    @property
    def bits(self) -> int:
        return 1 if self == "bool" else 8 * np.dtype(self).itemsize

    @property
    def lanes(self) -> int:
        return 1

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(str(self))


def refuse_options(where: str, **options: object) -> None:
    """For the options of TVM's that Ferrule cannot honour, if any is set."""
    if given := [name for name, value in options.items() if value]:
        raise UnsupportedError(f"{where}: {given[0]} is not offered by Ferrule")
