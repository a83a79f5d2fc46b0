"""Sizes, numbers taken out of tensors, and checks on them.

An integer or a bool is symbolic, so that it can decide shapes. A float that comes from data stays a tensor.
"""

from typing import Any

import torch

from ferrule._errors import UnsupportedError
from ferrule._torch import sizes
from ferrule._torch.node import Converters, Node
from ferrule._torch.reading import read_integer, read_size
from ferrule._torch.value import Value

_ON_TENSORS = {
    "floordiv": "floor_divide",
    "int": "trunc",
    "max": "maximum",
    "min": "minimum",
    "truediv": "div",
}


def _item(n: Node, x: Value) -> Any:
    if isinstance(n.traced, torch.SymFloat | float):
        return x.cast(torch.float64).reshape([])
    return read_size(x) > 0 if x.dtype == torch.bool else read_integer(x, n.traced)


def arithmetic(name: str, n: Node, *operands: Any) -> Any:
    """Applies one of `sizes.FUNCTIONS`."""
    if name == "round" and len(operands) > 1:
        raise UnsupportedError("rounding a number to some digits is not supported")
    if name in ("floordiv", "mod", "truediv"):
        by = operands[1]
        is_nonzero = by.call("ne", 0) if isinstance(by, Value) else sizes.negation(sizes.equal(by, 0))
        n.require(is_nonzero, "a number is divided by zero")
    if not any(isinstance(operand, Value) for operand in operands):
        return sizes.FUNCTIONS[name](*operands)
    x, *others = (n.scalar(operand, torch.float64) for operand in operands)
    return _item(n, x if name in ("float", "pos") else x.call(_ON_TENSORS.get(name, name), *others))


def _constrain(n: Node, size: sizes.Size, low: int | None, high: int | None) -> None:
    if low is not None:
        n.require(size >= low, f"a size must be at least {low}")
    if high is not None:
        n.require(size <= high, f"a size must be at most {high}")


def _layout(n: Node, *_: Any) -> sizes.Size:
    """The strides and offset that a tensor would have in PyTorch."""
    number = n.symbols.size(n.traced)
    if number is None:
        raise UnsupportedError("it does not follow from the sizes of the inputs")
    return number


CONVERTERS: Converters = {
    "_assert_async": lambda n, x: n.require(x.cast(torch.bool), "an assertion failed"),
    "_assert_async.msg": lambda n, x, message: n.require(x.cast(torch.bool), message),
    "_assert_scalar": lambda n, condition, message: n.require(condition, message),
    "_local_scalar_dense": _item,
    "sym_constrain_range": _constrain,
    "sym_constrain_range_for_size": lambda n, size, low, high: _constrain(n, size, low or 0, high),
    "sym_numel": lambda n, x: x.count,
    "sym_size.int": lambda n, x, dim: x.shape[dim],
    "sym_storage_offset sym_stride.int": _layout,
}
