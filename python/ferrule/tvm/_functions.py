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


def _to_core(value: object) -> object:
    if isinstance(value, PackedFunc):
        return value._function
    return value._array if isinstance(value, NDArray) else value


def _from_core(value: object) -> Any:
    if isinstance(value, ferrule.Function):
        return PackedFunc(value)
    return NDArray(value) if isinstance(value, np.ndarray | ferrule.DeviceArray) else value


class PackedFunc:
    """A function that is called through the core, as C++ would call it.

    The core passes tensors by value. So one that is written in Python gets its arrays directly, to fill them.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._python: Callable[..., object] | None = getattr(function, "_python", None)
        if not isinstance(core := _to_core(function), ferrule.Function):
            self._python = function
            core = ferrule.Function(lambda *args: _to_core(function(*map(_from_core, args))))
        self._function: ferrule.Function = core

    def __call__(self, *args: object) -> Any:
        if self._python is not None and any(isinstance(x, NDArray) for x in args):
            return _from_core(_to_core(self._python(*map(_from_core, args))))
        return _from_core(self._function(*map(_to_core, args)))


_registered: dict[str, PackedFunc] = {}


def register_func(
    func_name: str | Callable[..., object], f: Callable[..., object] | None = None, override: bool = False
) -> PackedFunc | Callable[[Callable[..., object]], PackedFunc]:
    if callable(func_name):
        return register_func(func_name.__name__, func_name, override)

    def register(function: Callable[..., object]) -> PackedFunc:
        packed = PackedFunc(function)
        ferrule.register_function(func_name, packed._function, replace=override)
        _registered[func_name] = packed
        return packed

    return register if f is None else register(f)


def get_global_func(name: str, allow_missing: bool = False) -> PackedFunc | None:
    if allow_missing and name not in ferrule.function_names():
        return None
    function, own = ferrule.get_function(name), _registered.get(name)
    return own if own is not None and own._function == function else PackedFunc(function)


def list_global_func_names() -> list[str]:
    return ferrule.function_names()


def remove_global_func(name: str) -> None:
    ferrule.unregister_function(name)
    _registered.pop(name, None)


def init_api(namespace: str, target_module_name: str | None = None) -> None:
    """Puts the functions that are registered as `<namespace>.<name>` into a module."""
    prefix = namespace.removeprefix("tvm.") + "."
    for name in ferrule.function_names():
        if name.startswith(prefix) and "." not in (own := name.removeprefix(prefix)):
            setattr(sys.modules[target_module_name or namespace], own, get_global_func(name))


def register_object(type_key: str | type[Object] | None = None) -> Any:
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

    def __call__(self, *args: object) -> Any:
        return self.func(*args)

    def _identity(self) -> object:
        return "function", self.name
