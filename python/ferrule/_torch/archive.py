"""Recognises the files that `torch.export.save` writes, and opens them."""

import importlib
import io
import os
import re
import zipfile
from typing import Any, BinaryIO

from ferrule._errors import FormatError, UnsupportedError
from ferrule._torch import require_known_version


def _open(content: str | bytes) -> BinaryIO:
    return open(content, "rb") if isinstance(content, str) else io.BytesIO(content)


def is_archive(content: str | bytes) -> bool:
    """For a path, or a file's bytes."""
    if isinstance(content, str) and not os.path.isfile(content):
        return False  # Looking into a pipe would use it up.
    try:
        with _open(content) as file:
            if file.read(2) != b"PK":
                return False
            names = [name.rpartition("/")[2] for name in zipfile.ZipFile(file).namelist()]
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return False
    return "archive_format" in names or "serialized_exported_program.json" in names


def _mentions_cuda(content: str | bytes) -> bool:
    """Whether it puts a tensor there."""
    with _open(content) as file, zipfile.ZipFile(file) as archive:
        texts = (archive.read(name) for name in archive.namelist() if name.endswith(".json"))
        return any(re.search(rb'device": *{"type": *"cuda"', text) for text in texts)


def load(content: str | bytes) -> Any:
    """The `ExportedProgram` in an archive."""
    name = repr(content) if isinstance(content, str) else "the model"
    try:
        import torch
    except ImportError:
        raise UnsupportedError(f"{name} is a .pt2 archive, and reading one needs PyTorch installed") from None
    require_known_version()
    importlib.import_module("ferrule._torch.ops.quantized")  # PyTorch must know the operators that it reads.
    try:
        if torch.cuda.is_available() or not _mentions_cuda(content):
            # PyTorch goes by the extension of a path, but takes any open file.
            with _open(content) as file:
                return torch.export.load(file)
    except Exception as error:
        raise FormatError(f"{name} is a .pt2 archive that PyTorch cannot read: {error}") from error
    raise UnsupportedError(
        f"{name} was exported with tensors on CUDA, which PyTorch {torch.__version__} cannot use here; "
        "compile it where PyTorch has a GPU, or export the model from the CPU, which suits every target"
    )
