"""The values that live in the core, and are only referred to from Python.

Tensors, tuples and arrays need no class: they cross as numpy arrays, tuples and lists.
"""

import reprlib
from collections.abc import Callable
from typing import Any, TypeVar

from ferrule import _core
from ferrule._arguments import as_text, type_name
from ferrule._errors import InvalidTypeError, InvalidValueError


class Object:
    """A value of the core. Two are equal if they refer to the same one."""

    _handle: _core.Value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Object) and self._handle.identity() == other._handle.identity()

    def __hash__(self) -> int:
        return self._handle.identity()

    def __repr__(self) -> str:
        return f"<ferrule {self._handle.type_name()}>"


class Data(Object):
    """A value of an algebraic data type: `Data("Cons", x, Data("Nil"))`.

    It copies the arrays that it is given, and never changes. It can be passed to any program whose types
    have this constructor, at no cost however large it is.
    """

    __match_args__ = ("constructor", "fields")

    def __init__(self, constructor: str, *fields: Any) -> None:
        self._handle = _core.make_data(as_text(constructor, "a constructor"), fields)

    @property
    def constructor(self) -> str:
        return self._handle.constructor()

    @property
    def fields(self) -> tuple[Any, ...]:
        return self._handle.fields()

    def __reduce__(self) -> tuple[Any, ...]:
        return Data, (self.constructor, *self.fields)

    def __repr__(self) -> str:
        return self._show(depth=8)

    def _show(self, depth: int) -> str:
        if depth == 0:
            return "..."
        shown = [x._show(depth - 1) if isinstance(x, Data) else reprlib.repr(x) for x in self.fields]
        return f"Data({', '.join([repr(self.constructor), *shown])})"


class Ref(Object):
    """A reference. A program that is given one sees what Python writes to it, and the reverse."""

    def __init__(self, value: Any) -> None:
        self._handle = _core.make_ref(value)

    @property
    def value(self) -> Any:
        return self._handle.read()

    @value.setter
    def value(self, value: Any) -> None:
        self._handle.write(value)


class Function(Object):
    """A function that the core can call: a program's closure, a C++ function, or a Python callable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise InvalidTypeError(f"a {type_name(function)} cannot be called")
        self._handle = function._handle if isinstance(function, Function) else _core.make_function(function)

    def __call__(self, *args: Any) -> Any:
        return self._handle.call(args)


_BUILT_IN: dict[str, type[Object]] = {"data value": Data, "reference": Ref, "function": Function}
_classes = dict(_BUILT_IN)
_Class = TypeVar("_Class", bound=type[Object])


def register_object(name: str) -> Callable[[_Class], _Class]:
    """Decorates the subclass of `Object` that stands for the C++ objects whose `type_name()` is `name`."""
    if as_text(name, "a type's name") in _BUILT_IN:
        raise InvalidValueError(f"{name!r} is the name of a built-in type")

    def register(cls: _Class) -> _Class:
        if not (isinstance(cls, type) and issubclass(cls, Object)):
            raise InvalidTypeError(f"the class for {name!r} must derive from ferrule.Object")
        _classes[name] = cls
        return cls

    return register


def wrap(handle: _core.Value, name: str) -> Object:
    wrapper = object.__new__(_classes.get(name, Object))
    wrapper._handle = handle
    return wrapper
