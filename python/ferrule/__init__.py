"""Ferrule compiles a trained model into one file of native code."""

from ferrule._compile import compile, load
from ferrule._core import version as __version__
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

__all__ = [
    "Error",
    "FileError",
    "FormatError",
    "InternalError",
    "InvalidTypeError",
    "InvalidValueError",
    "Model",
    "OutOfMemoryError",
    "OutOfRangeError",
    "Port",
    "UnsupportedError",
    "__version__",
    "compile",
    "load",
]
