"""Complex tensors, which exist only while importing: the program computes on their two parts."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from ferrule._torch.sizes import Size
from ferrule._torch.value import Value, stack


@dataclass(frozen=True)
class Complex:
    re: Value
    im: Value

    @staticmethod
    def from_pairs(pairs: Value) -> Complex:
        """The last axis holds the two parts."""
        return Complex(pairs.pick(-1, 0), pairs.pick(-1, 1))

    def as_pairs(self) -> Value:
        return stack([self.re, self.im], -1)

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.re.shape

    def conjugate(self) -> Complex:
        return Complex(self.re, -self.im)


def is_complex(traced: object) -> bool:
    return isinstance(traced, complex) or (isinstance(traced, torch.Tensor) and bool(traced.is_complex()))
