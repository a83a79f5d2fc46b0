"""Fetching the files that TVM's programs name by their address."""

import os
import tempfile
import urllib.request
from collections.abc import Sequence
from pathlib import Path

from ferrule._arguments import as_list
from ferrule._errors import FileError
from ferrule.tvm._base import FilePath


def download(
    url: str,
    path: FilePath,
    overwrite: bool = False,
    size_compare: bool = False,
    verbose: int = 1,
    retries: int = 3,
) -> None:
    """With `size_compare` it fetches the file again. On failure, whatever `path` held is still there."""
    place = Path(path)
    if place.is_file() and not (overwrite or size_compare):
        return
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=place.parent) as folder:
            urllib.request.urlretrieve(url, whole := Path(folder, "download"))
            whole.replace(place)
    except (OSError, ValueError) as error:
        raise FileError(f"cannot download {url} to {os.fspath(path)!r}: {error}") from None


def download_testdata(
    url: str, relpath: str, module: str | Sequence[str] | None = None, overwrite: bool = False
) -> str:
    """Gives the file's path, in the folder where TVM keeps such files."""
    root = os.environ.get("TEST_DATA_ROOT_PATH") or Path.home() / ".tvm_test_data"
    download(url, path := Path(root, *as_list(module or ()), relpath), overwrite)
    return str(path)
