"""The tensors in a folder's safetensors files."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  It gives numpy the name bfloat16.

from ferrule._errors import FileError, FormatError, UnsupportedError
from ferrule.llm._extras import need
from ferrule.llm._folder import Folder
from ferrule.llm._weights import Array, Tensor

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
FLOATS = ("F32", "F16", "BF16")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    safetensors = need("safetensors")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except safetensors.SafetensorError as error:
        with path.open("rb") as file:
            if file.read(32).startswith(b"version https://git-lfs"):
                raise FormatError(f"{str(path)!r} only points to its content; run git lfs pull") from error
        raise FormatError(f"{str(path)!r} is cut off, damaged or not a safetensors file: {error}") from error
    except OSError as error:
        raise FileError(f"cannot read {str(path)!r}: {error}") from error


def _read_rows(path: Path, name: str, first: int, end: int) -> Array:
    # The file is mapped while it is open, and so would all stay in memory.
    with _opened(path) as file:
        part = file.get_slice(name)
        if part.get_dtype() not in FLOATS:
            raise UnsupportedError(
                f"tensor {name!r} of {str(path)!r} is {part.get_dtype()}, and not F32, F16 or BF16"
            )
        rows: Array = part[first:end]
        return rows


def _shards(folder: Folder) -> list[Path]:
    if single := folder.find(SINGLE):
        return [single]
    index = folder.settings(INDEX)
    if not index.values:
        raise FileError(
            f"{folder.source!r} has no {SINGLE} and no {INDEX}; weights are read only in that format"
        )
    places, paths = index.within("weight_map"), []
    for name in sorted({places.get(tensor, str) for tensor in places.values}):
        if Path(name).name != name:
            raise FormatError(f"{index.source} names {name!r}, which is not a file beside it")
        if (path := folder.find(name)) is None:
            raise FileError(f"the shard {folder.about(name)} is missing")
        paths.append(path)
    return paths


def read_tensors(folder: Folder) -> dict[str, Tensor]:
    tensors = {}
    for path in _shards(folder):
        with _opened(path) as file:
            for name in file.keys():  # noqa: SIM118  It is no dict.
                tensors[name] = Tensor(
                    tuple(file.get_slice(name).get_shape()), partial(_read_rows, path, name)
                )
    return tensors
