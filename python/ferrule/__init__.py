"""Ferrule compiles a trained model into one file of native code."""

import importlib
from typing import TYPE_CHECKING

from ferrule import ir, ops, te
from ferrule._compile import compile, load
from ferrule._core import version as __version__
from ferrule._devices import DeviceArray, device_name
from ferrule._errors import (
    Error,
    FileError,
    FormatError,
    InternalError,
    InvalidTypeError,
    InvalidValueError,
    OutOfMemoryError,
    OutOfRangeError,
    UnsupportedError,
)
from ferrule._model import Model, Port
from ferrule._registry import (
    function_names,
    get_function,
    load_plugin,
    register_function,
    unregister_function,
)
from ferrule._values import Data, Function, Object, Ref, register_object

if TYPE_CHECKING:
    from ferrule import llm
else:

    def __getattr__(name: str) -> object:
        """Most programs need no language model, and should not wait for its modules."""
        if name != "llm":
            raise AttributeError(f"module 'ferrule' has no attribute {name!r}")
        return importlib.import_module("ferrule.llm")


__all__ = [
    "Data",
    "DeviceArray",
    "Error",
    "FileError",
    "FormatError",
    "Function",
    "InternalError",
    "InvalidTypeError",
    "InvalidValueError",
    "Model",
    "Object",
    "OutOfMemoryError",
    "OutOfRangeError",
    "Port",
    "Ref",
    "UnsupportedError",
    "__version__",
    "compile",
    "device_name",
    "function_names",
    "get_function",
    "ir",
    "llm",
    "load",
    "load_plugin",
    "ops",
    "register_function",
    "register_object",
    "te",
    "unregister_function",
]
