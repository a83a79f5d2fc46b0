"""The process's one registry of named functions, which C++ and compiled programs share."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, overload

from ferrule import _core
from ferrule._arguments import as_path, as_text
from ferrule._values import Function

_Callable = TypeVar("_Callable", bound=Callable[..., Any])


@overload
def register_function(name: str, *, replace: bool = False) -> Callable[[_Callable], _Callable]: ...
@overload
def register_function(name: str, function: _Callable, *, replace: bool = False) -> _Callable: ...
def register_function(name: str, function: Any = None, *, replace: bool = False) -> Any:
    """Registers `function`, or without one, gives a decorator that does.

    It is an error if the name is taken, unless `replace` is set.
    """
    key = as_text(name, "a function's name")

    def register(body: _Callable) -> _Callable:
        _core.register_function(key, Function(body)._handle, bool(replace))
        return body

    return register if function is None else register(function)


def unregister_function(name: str) -> None:
    get_function(name)
    _core.register_function(name, None, True)


def get_function(name: str) -> Function:
    function = object.__new__(Function)
    function._handle = _core.get_function(as_text(name, "a function's name"))
    return function


def function_names() -> list[str]:
    return _core.function_names()


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Loads a C++ library that registers functions. It is native code, so load only what you trust."""
    _core.load_plugin(os.fsencode(as_path(path, "the plugin")))
