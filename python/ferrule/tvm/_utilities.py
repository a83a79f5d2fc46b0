"""Small things that TVM's programs use on the side."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from ferrule import _core
from ferrule._errors import InvalidValueError
from ferrule.tvm import _intrinsics as intrinsics
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._scalars import ScalarLike, SizeLike

_T = TypeVar("_T")

int32, float32, handle = "int32", "float32", "handle"


class tempdir(contextlib.AbstractContextManager["tempdir"]):  # noqa: N801 - TVM's name.
    """A folder that is removed along with this object."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.temp_dir, self.path = self._folder.name, Path(self._folder.name)

    def relpath(self, name: str) -> str:
        return str(self.path / name)

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def listdir(self) -> list[str]:
        return os.listdir(self.path)

    def remove(self) -> None:
        self._folder.cleanup()

    def __exit__(self, *_: object) -> None:
        self.remove()

    __del__ = remove


def memoize(key: str, save_at_exit: bool = False) -> Callable[[_T], _T]:
    """TVM keeps a test's reference data on disk. Here it is computed each time."""
    return lambda function: function


def get_const_int(expr: ScalarLike) -> int:
    if not isinstance(known := intrinsics.simplify(expr), scalars.IntImm):
        raise InvalidValueError(f"{expr} is not a constant integer")
    return int(known)


def get_const_tuple(in_tuple: Iterable[SizeLike]) -> tuple[SizeLike, ...]:
    """Sizes that are not fixed stay as they are."""
    return tuple(dim if isinstance(dim := scalars.to_dim(size), int) else size for size in in_tuple)


def equal_const_int(expr: ScalarLike, value: int) -> bool:
    return bool(scalars.to_dim(expr) == value)


def unchanged(data: _T, *_places: object, **_options: object) -> _T:
    """For annotations. A model runs on one device, and the compiler decides what fuses."""
    return data


def libinfo() -> dict[str, str]:
    """The options of TVM's build that hold for Ferrule. One that is missing is off."""
    return {"USE_LLVM": "ON", "USE_CUDA": "ON", "USE_VULKAN": "ON", "FERRULE_VERSION": _core.version}


def describe() -> None:
    print(json.dumps(libinfo(), indent=2))
