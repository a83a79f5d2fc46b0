"""The tuning log that builds use. It is held as bytes, since the folder of a search is often temporary."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from ferrule._errors import FileError
from ferrule.tvm._base import FilePath, setting

_applied = ContextVar("applied", default=b"")


def read_log(path: FilePath) -> bytes:
    """One that does not exist is empty."""
    try:
        return Path(path).read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise FileError(f"cannot read {os.fspath(path)!r}: {error.strerror}") from None


def is_tuning_log(content: bytes) -> bool:
    """Whether `ferrule tune` wrote it, and not a template's tuner."""
    return b'"ferrule tuning log"' in content.partition(b"\n")[0]


@contextlib.contextmanager
def applying(log: bytes) -> Iterator[None]:
    with setting(_applied, log):
        yield


@contextlib.contextmanager
def as_file(own: bytes) -> Iterator[str | None]:
    """For a compile of something that may have a log of its own."""
    if not (log := own or _applied.get()):
        yield None
        return
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(log)
        yield file.name
