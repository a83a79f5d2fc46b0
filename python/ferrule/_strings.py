"""Strings and maps at a model's ports, which its program sees as numbers. See `Port::convention`."""

import json
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError


@lru_cache(64)
def keys_of(convention: str) -> list[Any]:
    keys: list[Any] = json.loads(convention.partition(" ")[2])
    return keys


class Vocabulary:
    """The strings that a model holds, each of which is its place among them."""

    def __init__(self, convention: str) -> None:
        self.words = np.array(keys_of(convention), object)
        self._numbers = {word: number for number, word in enumerate(self.words)}

    def encode(self, value: Any, unknown: dict[str, int], name: str) -> NDArray[np.int64]:
        """Strings that the model does not hold get the next numbers, and are added to `unknown`."""

        def number_of(word: Any) -> int:
            word = word.decode(errors="surrogateescape") if isinstance(word, bytes) else word
            if not isinstance(word, str):
                raise InvalidTypeError(f"input {name!r} takes strings, not {type_name(word)}")
            known = self._numbers.get(word)
            return unknown.setdefault(word, len(self.words) + len(unknown)) if known is None else known

        words = np.asarray(value, object)
        return np.fromiter(map(number_of, words.flat), np.int64, words.size).reshape(words.shape)

    def decode(self, numbers: Any, unknown: dict[str, int]) -> NDArray[np.object_]:
        words = np.concatenate([self.words, np.array(list(unknown), object)]) if unknown else self.words
        return np.asarray(words[np.asarray(numbers)], object)


def as_maps(rows: Any, convention: str) -> list[dict[Any, float]]:
    keys = keys_of(convention)
    return [dict(zip(keys, row, strict=True)) for row in np.asarray(rows).tolist()]
