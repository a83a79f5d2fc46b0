"""Chooses the next token from its logits."""

from __future__ import annotations  # Or else numpy.random is loaded for those, which takes 6 MiB.

import numbers
from dataclasses import dataclass

import numpy as np

from ferrule._arguments import as_integer, type_name
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.llm._weights import Array


def draw(logits: Array, random: np.random.Generator) -> int:
    totals = np.cumsum(np.exp(logits - logits.max()), dtype=np.float64)
    return min(int(np.searchsorted(totals, random.random() * totals[-1], "right")), len(totals) - 1)


def _require_within(value: object, role: str, most: float) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InvalidTypeError(f"{role} must be a number, not {type_name(value)}")
    if not 0 <= float(value) <= most:
        raise InvalidValueError(f"{role} must be from 0 to {most:g}, not {value}")


@dataclass(frozen=True)
class Sampler:
    """The filters apply in the order of the fields. None of them drops the likeliest token."""

    temperature: float
    top_k: int | None
    top_p: float
    min_p: float

    def __post_init__(self) -> None:
        _require_within(self.temperature, "temperature", 1000)
        _require_within(self.top_p, "top_p", 1)
        _require_within(self.min_p, "min_p", 1)
        as_integer(self.top_k or 0, "top_k", least=0)

    @property
    def is_greedy(self) -> bool:
        return self.temperature < 1e-6

    def choose(self, logits: Array, random: np.random.Generator | None) -> int:
        """Without `random`, it takes the likeliest."""
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise InvalidValueError('the model gave a NaN or an infinity; try it with weights="f32"')
        if random is None:
            return best
        scaled, kept = (logits - logits[best]) / np.float32(self.temperature), np.arange(len(logits))
        if self.top_k and self.top_k < len(kept):
            kept = np.argpartition(scaled, -self.top_k)[-self.top_k :]
        if self.top_p < 1:
            kept = kept[self._nucleus(np.exp(scaled[kept]))]
        if self.min_p > 0:
            kept = kept[np.exp(scaled[kept]) >= self.min_p]
        return int(kept[draw(scaled[kept], random)])

    def _nucleus(self, odds: Array) -> Array:
        """The fewest that hold `top_p` of the whole. Most are too unlikely to need sorting."""
        total = odds.sum(dtype=np.float64)
        likely = np.flatnonzero(odds >= min((1 - self.top_p) * total / len(odds), 1))
        order = likely[np.argsort(-odds[likely], kind="stable")]
        return order[: np.searchsorted(np.cumsum(odds[order], dtype=np.float64), self.top_p * total) + 1]
