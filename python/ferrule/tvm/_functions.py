"""Packed functions, in Ferrule's one registry."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import ferrule
from ferrule._errors import InvalidValueError
from ferrule.tvm._arrays import NDArray
from ferrule.tvm._base import Node

Object = ferrule.Object


def _to_core(value: Any) -> Any:
    if isinstance(value, PackedFunc):
        return value._function
    return value._array if isinstance(value, NDArray) else value


def _from_core(value: Any) -> Any:
    if isinstance(value, ferrule.Function):
        return PackedFunc(value)
    return NDArray(value) if isinstance(value, np.ndarray | ferrule.DeviceArray) else value


class PackedFunc:
    """A function that is called through the core, as C++ would call it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not isinstance(function := _to_core(function), ferrule.Function):
            own = function
            function = ferrule.Function(lambda *args: _to_core(own(*map(_from_core, args))))
        self._function = function

    def __call__(self, *args: Any) -> Any:
        return _from_core(self._function(*map(_to_core, args)))


def register_func(func_name: Any, f: Callable[..., Any] | None = None, override: bool = False) -> Any:
    if callable(func_name):
        func_name, f = func_name.__name__, func_name

    def register(function: Callable[..., Any]) -> PackedFunc:
        packed = PackedFunc(function)
        ferrule.register_function(func_name, packed._function, replace=override)
        return packed

    return register if f is None else register(f)


def get_global_func(name: str, allow_missing: bool = False) -> PackedFunc | None:
    if allow_missing and name not in ferrule.function_names():
        return None
    return PackedFunc(ferrule.get_function(name))


def list_global_func_names() -> list[str]:
    return ferrule.function_names()


def remove_global_func(name: str) -> None:
    ferrule.unregister_function(name)


def init_api(namespace: str, target_module_name: str | None = None) -> None:
    """Puts the functions that are registered as `<namespace>.<name>` into a module."""
    prefix = namespace.removeprefix("tvm.") + "."
    for name in ferrule.function_names():
        if name.startswith(prefix) and "." not in (own := name.removeprefix(prefix)):
            setattr(sys.modules[target_module_name or namespace], own, get_global_func(name))


def register_object(type_key: Any = None) -> Any:
    """Decorates the class for a plugin's type, which has that name or else the class's."""
    if isinstance(type_key, str):
        return ferrule.register_object(type_key)
    return register_object if type_key is None else ferrule.register_object(type_key.__name__)(type_key)


class EnvFunc(Node):
    """A function by its name. A type relation is only a name, and cannot be called."""

    RELATIONS = "tvm.relay.type_relation."

    def __init__(self, name: str) -> None:
        if not name.startswith(self.RELATIONS) and name not in ferrule.function_names():
            raise InvalidValueError(f"no function {name!r} has been registered")
        self.name = name

    @staticmethod
    def get(name: str) -> "EnvFunc":
        return EnvFunc(name)

    @property
    def func(self) -> PackedFunc:
        return PackedFunc(ferrule.get_function(self.name))

    def __call__(self, *args: Any) -> Any:
        return self.func(*args)

    def _identity(self) -> object:
        return "function", self.name
