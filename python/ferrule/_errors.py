"""The exceptions. Each is an `Error`, and also the built-in exception that fits."""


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

for _exception in (Error, *BY_KIND):
    _exception.__module__ = "ferrule"
