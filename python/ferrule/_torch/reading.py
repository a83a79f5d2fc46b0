"""Turns the one element of a tensor into a number that can decide shapes."""

from typing import Any

import torch

from ferrule._torch.sizes import Size
from ferrule._torch.value import Value

# The builder clamps an integer of either sign to this.
_LIMIT = 2**40


def read_size(x: Value) -> Size:
    """The run fails if it is negative."""
    size: Size = x.builder.read_integer(x.cast(torch.int64).atom, True)
    return size


def read_integer(x: Value, traced: Any) -> Size:
    """`traced` is the `SymInt` that it stands for, whose sign PyTorch may know."""
    if isinstance(traced, torch.SymInt) and traced.node.shape_env.bound_sympy(traced.node.expr).lower >= 0:
        return read_size(x)
    number: Size = x.builder.read_integer(x.cast(torch.int64).atom, False)
    for fits in (number > -_LIMIT, number < _LIMIT):
        x.builder.require(fits, "an integer that is not in a tensor must lie between -2**40 and 2**40")
    return number
