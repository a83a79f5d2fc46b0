"""The values of programs, as TVM's interpreter and virtual machine show them."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

import ferrule
from ferrule import ir
from ferrule._errors import InvalidValueError
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._arrays import NDArray
from ferrule.tvm._base import Node
from ferrule.tvm._containers import Array
from ferrule.tvm._expressions import Constructor, Expr
from ferrule.tvm._types import Type


class _Compound(Node):
    """One from a program wraps its fields when they are first read, so a long list costs no stack."""

    _data: ferrule.Data | None = None
    _wrap: Callable[[object], object]

    @functools.cached_property
    def fields(self) -> list[Any]:
        assert self._data is not None
        return [self._wrap(field) for field in self._data.fields]

    def __getitem__(self, index: int) -> Any:
        return self.fields[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)


class ADT(_Compound):
    """A tuple, whose tag is 0, or a value of a data type."""

    def __init__(self, tag: int, fields: Iterable[object]) -> None:
        self.tag, self.fields = tag, [NDArray(x) if isinstance(x, np.ndarray) else x for x in fields]

    def __repr__(self) -> str:
        return repr(self._data) if self._data else f"ADT({self.tag}, {self.fields})"


class TupleValue(ADT):
    def __init__(self, *fields: object) -> None:
        super().__init__(0, fields)


Array.register(TupleValue)  # In 0.26 a function gives its results in one.


def tuple_object(fields: Iterable[object] = ()) -> TupleValue:
    return TupleValue(*fields)


class ConstructorValue(_Compound):
    def __init__(
        self,
        tag: int,
        fields: Iterable[object],
        constructor: Constructor | None = None,
        types: Iterable[Type] | None = None,
    ) -> None:
        self.tag, self.constructor = tag, Constructor._find(tag) if constructor is None else constructor
        self._data, self._wrap = ferrule.Data(self.constructor.name_hint, *map(to_core, fields)), from_core

    def __repr__(self) -> str:
        return repr(self._data)


class RefValue(Node):
    def __init__(self, value: object) -> None:
        self._ref = ferrule.Ref(to_core(value))

    @property
    def value(self) -> Any:
        return from_core(self._ref.value)


class Closure(Node):
    def __init__(self, function: ferrule.Function) -> None:
        self._function = function

    def __call__(self, *args: object) -> Any:
        return from_core(self._function(*map(to_core, args)))


class ShapeTuple(tuple[int, ...]):
    __slots__ = ()


def to_core(
    value: object, tags: Mapping[str, int] | None = None, evaluate: Callable[[Expr], object] | None = None
) -> Any:
    """`tags` are those of the program's constructors, and `evaluate` runs an expression in it."""

    def convert(x: object) -> Any:
        match x:
            case NDArray():
                return x._array
            case _Compound() if x._data is not None:
                return x._data
            case ADT() if x.tag != 0:
                name = next((name for name, tag in (tags or {}).items() if tag == x.tag), None)
                return ferrule.Data(name or Constructor._find(x.tag).name_hint, *map(convert, x))
            case ADT() | Array() | tuple() | list():
                return tuple(map(convert, x))
            case RefValue():
                return x._ref
            case Closure():
                return x._function
            case Expr() if isinstance(x._node, ir.Constant):
                return x._node.value
            case Expr():
                if evaluate is None:
                    raise InvalidValueError("an expression cannot be a value here; evaluate it first")
                return convert(evaluate(x))
        return x.value if isinstance(x, scalars.IntImm | scalars.FloatImm) else x

    return convert(value)


def from_core(
    value: object, constructors: Mapping[str, Constructor] | Mapping[str, int] | None = None
) -> Any:
    """Given only the constructors' tags, it shows data as the virtual machine does."""
    wrap = functools.partial(from_core, constructors=constructors)
    if isinstance(value, tuple | list):
        return TupleValue(*map(wrap, value))
    if isinstance(value, ferrule.Data):
        known = (constructors or {}).get(value.constructor)
        known = Constructor._find(value.constructor) if known is None else known
        made: Any = object.__new__(ADT if isinstance(known, int) else ConstructorValue)
        vars(made).update(
            {"tag": known} if isinstance(known, int) else {"tag": known.tag, "constructor": known}
        )
        made._data, made._wrap = value, wrap
        return made
    if isinstance(value, ferrule.Ref):
        made = object.__new__(RefValue)
        made._ref = value
        return made
    if isinstance(value, ferrule.Function):
        return Closure(value)
    return NDArray(value) if isinstance(value, np.ndarray | np.generic | ferrule.DeviceArray) else value


def with_shapes(value: Any, type: ir.Type | None) -> Any:
    """A model gives a shape as a vector, and Relax as a tuple."""
    if isinstance(type, ir.TupleType):
        return TupleValue(*map(with_shapes, value, type.items))
    return ShapeTuple(value.numpy().tolist()) if isinstance(type, ir.ShapeType) else value
