"""The GGUF container, in versions 2 and 3: values by key, and then tensors."""

import math
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from ferrule._errors import FileError, FormatError, UnsupportedError
from ferrule.llm._gguf_blocks import FORMATS, OTHER_NAMES, Format
from ferrule.llm._weights import Tensor, Weight

MAGIC = b"GGUF"
MOST_ENTRIES, MOST_ITEMS, LARGEST_HEADER = 2**16, 2**23, 256 << 20
NUMBERS = dict(zip([0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12], "BbHhIif?Qqd", strict=True))
STRING, ARRAY = 8, 9


@contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise FileError(f"cannot read {path!r}: {error.strerror}") from error


def _read_rows(path: str, start: int, kind: Format, shape: tuple[int, ...], first: int, end: int) -> Weight:
    records = math.prod(shape[1:]) // kind.length  # In a row.
    with _opened(path) as file:
        file.seek(start + first * records * kind.record.itemsize)
        stored = np.fromfile(file, kind.record, (end - first) * records)
    if len(stored) != (end - first) * records:
        raise FormatError(f"{path!r} was cut off while it was being read")
    return kind.decode(stored.reshape(end - first, -1) if len(shape) > 1 else stored)


class _Reader:
    def __init__(self, path: str, file: BinaryIO) -> None:
        self.path, self.file, self.size = path, file, os.fstat(file.fileno()).st_size
        self.position = self.items = 0

    def damaged(self, how: str) -> FormatError:
        return FormatError(f"{self.path!r} is cut off or damaged: {how}")

    def take(self, count: int) -> bytes:
        self.position += count
        if self.position > self.size:
            raise self.damaged("it ends within its header")
        if self.position > LARGEST_HEADER:
            raise UnsupportedError(f"the header of {self.path!r} is larger than {LARGEST_HEADER >> 20} MiB")
        return self.file.read(count)

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(code)))[0]

    def count(self, most: int, what: str) -> int:
        if (count := int(self.number("Q"))) > most:
            raise self.damaged(f"it claims {count} {what}, and the limit is {most}")
        return count

    def string(self) -> str:
        return self.take(self.number("Q")).decode(errors="replace")

    def value(self, kind: int) -> Any:
        if kind in NUMBERS:
            return self.number(NUMBERS[kind])
        if kind == STRING:
            return self.string()
        if kind != ARRAY:
            raise self.damaged(f"a value has the unknown type {kind}")
        kind, count = self.number("I"), self.count(MOST_ITEMS - self.items, "more items in arrays")
        self.items += count
        if kind in NUMBERS:
            return np.frombuffer(self.take(count * struct.calcsize(NUMBERS[kind])), NUMBERS[kind]).tolist()
        if kind != STRING:
            raise self.damaged(f"an array has items of type {kind}")
        return [self.string() for _ in range(count)]

    def entry(self) -> tuple[str, tuple[int, ...], int, int]:
        """A tensor's name, shape, format and offset."""
        name, rank = self.string(), self.number("I")
        if not 1 <= rank <= 4:
            raise self.damaged(f"tensor {name!r} has {rank} axes")
        shape = tuple(self.number("Q") for _ in range(rank))[::-1]
        return name, shape, self.number("I"), self.number("Q")

    def tensor(self, name: str, shape: tuple[int, ...], number: int, start: int) -> Tensor:
        if (kind := FORMATS.get(number)) is None:
            raise UnsupportedError(
                f"tensor {name!r} of {self.path!r} has the format {OTHER_NAMES.get(number, number)}; "
                f"Ferrule reads {', '.join(known.name for known in FORMATS.values())}"
            )
        if not all(shape) or shape[-1] % kind.length or (kind.length > 1 and len(shape) == 1):
            raise self.damaged(f"tensor {name!r} cannot be {list(shape)} in {kind.name}")
        if start + math.prod(shape) // kind.length * kind.record.itemsize > self.size:
            raise self.damaged(f"tensor {name!r} reaches past its end")
        return Tensor(shape, partial(_read_rows, self.path, start, kind, shape), kind.length > 1)

    def contents(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        if self.size < len(MAGIC) or self.take(len(MAGIC)) != MAGIC:
            raise FormatError(
                f"{self.path!r} is not a GGUF file; a model in another format is read from its folder"
            )
        if (version := self.number("I")) not in (2, 3):
            raise UnsupportedError(
                f"{self.path!r} has GGUF version {version}; Ferrule reads 2 and 3, little-endian"
            )
        tensors, keys = self.count(MOST_ENTRIES, "tensors"), self.count(MOST_ENTRIES, "keys")
        values = {self.string(): self.value(self.number("I")) for _ in range(keys)}
        entries = [self.entry() for _ in range(tensors)]
        alignment = values.get("general.alignment", 32)
        if type(alignment) is not int or alignment < 1:
            raise self.damaged("its alignment is not a positive integer")
        if len({name for name, *_ in entries}) != tensors:
            raise self.damaged("two tensors have one name")
        data = self.position + -self.position % alignment
        return values, {name: self.tensor(name, shape, kind, data + at) for name, shape, kind, at in entries}


def _contents(path: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with _opened(path) as file:
        return _Reader(path, file).contents()


def read_file(path: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A model that is split over several files is named by its first."""
    values, tensors = _contents(path)
    if values.get("split.count", 0) not in (0, 1):
        if not (match := re.fullmatch(r"(.*)-00001-of-(\d{5})\.gguf", path, re.DOTALL)):
            raise FormatError(
                f"{path!r} is one part of a model; give the one that is named *-00001-of-*.gguf"
            )
        for part in range(2, int(match[2]) + 1):
            tensors |= _contents(f"{match[1]}-{part:05}-of-{match[2]}.gguf")[1]
    return values, tensors
