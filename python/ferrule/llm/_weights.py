"""A weight as its source has it: an array of floats, or a matrix of levels in blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Blocks:
    """A matrix of `(level - zero) * scale + offset`, with a scale and an offset for each `block` of a row."""

    stored: Array  # Unsigned bytes. Two levels of up to 4 bits share one, the first in its low half.
    depth: int
    bits: int
    block: int
    zero: int
    scales: "Weight"
    offsets: "Weight | None" = None
    table: Array | None = None  # If given, what is stored is each level's place in it.

    @staticmethod
    def of(
        levels: Array, bits: int, block: int, zero: int, scales: "Weight", offsets: "Weight | None" = None
    ) -> "Blocks":
        depth = levels.shape[1]
        if bits <= 4:
            even = np.pad(levels, ((0, 0), (0, depth % 2)))
            levels = even[:, ::2] | even[:, 1::2] << 4
        return Blocks(np.ascontiguousarray(levels), depth, bits, block, zero, scales, offsets)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.stored), self.depth

    def levels(self) -> Array:
        if self.bits > 4:
            return self.stored
        halves = np.stack([self.stored & 15, self.stored >> 4], -1).reshape(len(self.stored), -1)[
            :, : self.depth
        ]
        return halves if self.table is None else self.table[halves]


Weight: TypeAlias = Array | Blocks


def as_floats(weight: Weight) -> NDArray[np.float32]:
    if not isinstance(weight, Blocks):
        return weight.astype(np.float32, copy=False)

    def spread(parameter: Weight) -> Array:
        return np.repeat(as_floats(parameter), weight.block, 1)[:, : weight.depth]

    real: NDArray[np.float32] = (weight.levels().astype(np.float32) - weight.zero) * spread(weight.scales)
    return real if weight.offsets is None else real + spread(weight.offsets)


def stacked(parts: Sequence[Any]) -> Weight:
    """The rows of weights of one kind."""
    first: Weight = parts[0]
    if len(parts) == 1:
        return first
    if not isinstance(first, Blocks):
        return np.concatenate(parts)
    return replace(
        first,
        stored=np.concatenate([part.stored for part in parts]),
        scales=stacked([part.scales for part in parts]),
        offsets=None if first.offsets is None else stacked([part.offsets for part in parts]),
    )


@dataclass(frozen=True)
class Tensor:
    """A weight that is still in its file."""

    shape: tuple[int, ...]
    read_rows: Callable[[int, int], Weight]  # From the first to the end.
    is_quantised: bool = False

    def rows(self, first: int, end: int) -> "Tensor":
        return replace(
            self,
            shape=(end - first, *self.shape[1:]),
            read_rows=lambda start, stop: self.read_rows(first + start, first + stop),
        )

    def read(self, change: Callable[[Weight], Weight] = lambda rows: rows) -> Weight:
        """Takes the rows through `change` a part at a time, so that a large matrix is never whole in f32."""
        step = max(2**22 // self.shape[-1], 1) if len(self.shape) > 1 else self.shape[0]
        starts = range(0, self.shape[0], step)
        return stacked([change(self.read_rows(first, min(first + step, self.shape[0]))) for first in starts])
