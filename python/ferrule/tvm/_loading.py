"""Opening what `export_library` saved, whatever kind of module it holds."""

import os

from ferrule.tvm import _executors, _graph_executor, _kernels  # noqa: F401 - They define the kinds.
from ferrule.tvm._base import FilePath
from ferrule.tvm._libraries import Module, read_module


def load_module(path: FilePath, fmt: str = "") -> Module:
    return read_module(os.fspath(path), repr(os.fspath(path)))
