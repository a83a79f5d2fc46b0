"""The keys and values of one session, laid out as `step_function` takes them."""

import math
import mmap
from typing import Any

import numpy as np

from ferrule._errors import OutOfMemoryError
from ferrule._model import Model
from ferrule.llm._weights import Array

FIRST_CAPACITY = 256
DONATED = [3, 4]  # The positions of the keys and the values among the inputs.


def _untouched(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Zeros that take memory only where they are written. One huge page would take it for many slots."""
    try:
        pages = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, mmap.MAP_PRIVATE)
    except OSError as error:
        raise OutOfMemoryError(f"there is no memory for a key-value cache of {list(shape)}") from error
    pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, dtype).reshape(shape)


class Cache:
    def __init__(self, model: Model, layers: int, context: int) -> None:
        port: Any = model.inputs[-1]
        self._heads, self._size, self._dtype = port.shape[1], port.shape[3], port.dtype
        self._layers, self._context, self._capacity = layers, context, 0
        self._executor, self._is_on_device = model._executor, model.device is not None
        self._arrays: list[Any] = [None, None]

    def step(self, tokens: Array, start: Array, wanted: Array) -> Array:
        """Gives the logits. It goes past `Model.run`, whose checks would slow a small model's step."""
        inputs = [tokens, start, wanted, *self._arrays]
        logits, *self._arrays = self._executor.run(inputs, [], DONATED, self._is_on_device)
        return np.asarray(logits)[:, 0]

    def reserve(self, wanted: int, held: int) -> None:
        """Makes room for `wanted` tokens, and keeps the first `held`."""
        if wanted <= self._capacity:
            return
        capacity = min(max(2 * wanted, FIRST_CAPACITY), self._context)
        grown = [_untouched((self._heads, self._layers, capacity, self._size), self._dtype) for _ in DONATED]
        if held:
            for new, old in zip(grown, self._arrays, strict=True):
                by_layer = np.asarray(old).reshape(self._heads, self._layers, -1, self._size)
                new[:, :, :held] = by_layer[:, :, :held]
        self._arrays = [new.reshape(1, self._heads, -1, self._size) for new in grown]
        self._capacity = capacity
