"""TVM's containers, which make its objects of the numbers, strings and functions that are put in them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, SupportsIndex, TypeVar, overload

import numpy as np

from ferrule._arguments import as_list, type_name
from ferrule._errors import InvalidTypeError, UnsupportedError
from ferrule.tvm._base import Node, Span
from ferrule.tvm._functions import PackedFunc
from ferrule.tvm._scalars import const

_T = TypeVar("_T", covariant=True)
_Key = TypeVar("_Key")
_Item = TypeVar("_Item")


class Array(Node, Sequence[_T]):
    """It also equals a list or a tuple of equal items."""

    def __init__(self, items: Iterable[_T] = ()) -> None:
        self._items: tuple[_T, ...] = tuple(map(convert, items))

    @overload
    def __getitem__(self, index: SupportsIndex) -> _T: ...

    @overload
    def __getitem__(self, index: slice) -> list[_T]: ...

    def __getitem__(self, index: SupportsIndex | slice) -> _T | list[_T]:
        return list(self._items[index]) if isinstance(index, slice) else self._items[index]

    def __len__(self) -> int:
        return len(self._items)

    def __add__(self, other: Iterable[_Item]) -> list[_T | _Item]:
        return [*self, *other]

    def __radd__(self, other: Iterable[_Item]) -> list[_T | _Item]:
        return [*other, *self]

    def __eq__(self, other: object) -> bool:
        return self._items == tuple(other) if isinstance(other, list | tuple) else self is other

    __hash__ = Node.__hash__

    def __repr__(self) -> str:
        return repr(list(self._items))


class Map(Node, Mapping[_Key, _T]):
    def __init__(self, entries: Mapping[_Key, _T] | None = None) -> None:
        self._entries: dict[_Key, _T] = {key: convert(value) for key, value in (entries or {}).items()}

    def __getitem__(self, key: _Key) -> _T:
        return self._entries[key]

    def __iter__(self) -> Iterator[_Key]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def items(self) -> Any:
        return list(self._entries.items())

    def __repr__(self) -> str:
        return repr(self._entries)


class String(str):
    @property
    def value(self) -> str:
        return str(self)


class Attrs(Node):
    """Named values, read as attributes or as items."""

    def __init__(self, type_key: str, values: Mapping[str, object]) -> None:
        self._type_key, self._values = type_key, dict(values)

    def __getattr__(self, name: str) -> Any:
        return self[name] if not name.startswith("_") and name in self._values else super().__getattr__(name)

    def __getitem__(self, name: str) -> Any:
        value = self._values[name]
        return Array(value) if isinstance(value, list | tuple) else value

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def keys(self) -> list[str]:
        return list(self._values)

    def items(self) -> list[tuple[str, Any]]:
        return [(name, self[name]) for name in self._values]

    def get(self, name: str, default: object = None) -> Any:
        return self[name] if name in self._values else default

    def get_int(self, name: str) -> int:
        return int(self[name])

    def get_int_tuple(self, name: str) -> tuple[int, ...]:
        return tuple(map(int, self[name]))

    def get_str(self, name: str) -> str:
        return str(self[name])

    def __repr__(self) -> str:
        return f"{self._type_key}({', '.join(f'{name}={value!r}' for name, value in self._values.items())})"


def make_node(type_key: str, **fields: Any) -> Node:
    if type_key in ("IntImm", "FloatImm", "UIntImm", "ir.IntImm", "ir.FloatImm"):
        return const(fields["value"], fields["dtype"])
    if not type_key.endswith("Attrs"):
        raise UnsupportedError(f"a {type_key} cannot be made by name; call its class")
    return Attrs(type_key, fields)


def as_array(values: Iterable[_Item] | None) -> Array[_Item]:
    if isinstance(values, str) or not isinstance(values, Iterable | None):
        raise InvalidTypeError(f"expected a list, but got {type_name(values)}")
    return values if isinstance(values, Array) else Array(values or ())


def items_of(values: object) -> list[Any]:
    """For arguments that take one thing or several."""
    return list(values) if isinstance(values, Array) else as_list(values)


def convert(value: object, span: Span | None = None) -> Any:
    """Makes one of TVM's objects of a number, a string, a list, a dict or a function."""
    if isinstance(value, Node | String | None):
        return value
    if isinstance(value, list | tuple):
        return Array(value)
    if isinstance(value, dict):
        return Map(value)
    if isinstance(value, str):
        return String(value)
    if isinstance(value, int | float | np.number | np.bool_):
        return const(value)
    if callable(value):
        return value if isinstance(value, PackedFunc) else PackedFunc(value)
    return value
