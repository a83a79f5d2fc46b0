"""The exceptions. Each is an `Error`, and also the built-in exception that fits."""

import os
import traceback

_PACKAGE = os.path.dirname(__file__) + os.sep


class Error(Exception):
    """The base of every error that Ferrule raises."""


class InvalidValueError(Error, ValueError):
    """A wrong name, shape, attribute or option."""


class InvalidTypeError(Error, TypeError):
    """A wrong dtype, or a wrong kind of argument."""


class OutOfRangeError(Error, IndexError):
    """An index in the data lies outside the tensor that it selects from."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but beyond what Ferrule does."""


class FormatError(Error, ValueError):
    """A model or artifact is damaged, or is some other kind of file."""


class FileError(Error, OSError):
    """The system refused to read or write a file."""


class OutOfMemoryError(Error, MemoryError):
    """A tensor does not fit in memory."""


class InternalError(Error, RuntimeError):
    """A bug in Ferrule."""


# In the order of ErrorKind in support/error.h.
BY_KIND = (
    InvalidValueError,
    InvalidTypeError,
    OutOfRangeError,
    UnsupportedError,
    FormatError,
    FileError,
    OutOfMemoryError,
    InternalError,
)


def as_failure(error: Exception) -> tuple[int, str]:
    """How an operator's Python function hands an exception to the core: as its kind, and its message."""
    outside = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_PACKAGE)]
    place = f"\n  in {outside[-1].filename}, line {outside[-1].lineno}" if outside else ""
    for kind, exception in enumerate(BY_KIND):
        if isinstance(error, exception):
            return kind, f"{error}{place}"
    return 0, f"{type(error).__name__}: {error}{place}"


for _exception in (Error, *BY_KIND):
    _exception.__module__ = "ferrule"
