"""Operators that make tensors, or copy them. Devices and memory formats mean nothing here."""

import math
from typing import Any

import torch

from ferrule import ir
from ferrule._errors import UnsupportedError
from ferrule._torch import sizes
from ferrule._torch.node import Converters, Node
from ferrule._torch.value import Operand, Value, where, working_dtype


def _arange(n: Node, start: Operand, end: Operand, step: Operand, *_: Any) -> Value:
    if isinstance(start, Value) or isinstance(end, Value) or isinstance(step, Value):
        first, *rest = (n.scalar(bound, torch.float64) for bound in (start, end, step))
        return first.call("arange", *rest)
    if n.dtype == torch.int64 or all(sizes.kind_of(bound) != "f" for bound in (start, end, step)):
        count, dtype = -((sizes.as_int(start) - sizes.as_int(end)) // sizes.as_int(step)), torch.int64
    else:
        distance = sizes.as_float(end) - sizes.as_float(start)
        count = sizes.as_int(ir.scalar("ceil", sizes.quotient(distance, step)))
        dtype = torch.float64 if n.dtype.is_floating_point else torch.int64
    return n.positions(count).cast(dtype) * step + start


def _dropout(n: Node, x: Value, rate: float, training: bool | None) -> list[Value]:
    if training is not False and rate > 0:
        raise UnsupportedError("dropout in training mode is not supported; call eval() on the module")
    return [x, n.full(x.shape, True, torch.bool)]


def _full_like(n: Node, x: Value, number: Operand, *_: Any) -> Value:
    return n.full(x.shape, number)


def _hann_window(n: Node, count: sizes.Size, is_periodic: bool = True, *_: Any) -> Value:
    steps = n.positions(count).cast(working_dtype(n.dtype))
    wave = (steps * (2 * math.pi) / steps.like(count if is_periodic else count - 1)).call("cos")
    return where(steps.like(count).equals(1), 1, 0.5 - 0.5 * wave)


CONVERTERS: Converters = {
    "_to_copy prims::convert_element_type": lambda n, x, *_: x.cast(n.dtype),
    "alias clone detach lift_fresh_copy": lambda n, x, *_: x,
    "arange.start_step": _arange,
    "copy": lambda n, x, source, _: source.cast(x.dtype).broadcast(x.shape).reshape(x.shape),
    "empty.memory_format empty_permuted empty_strided zeros": lambda n, shape, *_: n.full(shape, 0),
    "empty_like zeros_like": lambda n, x, *_: n.full(x.shape, 0),
    "fill.Scalar fill.Tensor full_like": _full_like,
    "full": lambda n, shape, number, *_: n.full(shape, number),
    "hann_window": lambda n, count, *_: _hann_window(n, count),
    "hann_window.periodic": _hann_window,
    "native_dropout": _dropout,
    "new_empty_strided": lambda n, x, shape, *_: n.full(shape, 0),
    "scalar_tensor": lambda n, number, *_: n.scalar(number),
}
