"""Quantised and fake-quantised tensors. Both become real levels, which integer kernels can take."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.ao.quantization.fx import _decomposed

from ferrule._torch.node import Converters, Node
from ferrule._torch.value import Operand, Value, scalar, unrounded

_LEVELS = (torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.int64)


def _parameter(x: Value, given: Operand, dtype: torch.dtype, axis: int | None) -> Value:
    """One number, or one for each place along `axis`."""
    value = unrounded(x.builder, given, dtype)
    return value.reshape([]) if axis is None else value.along(x.axis(axis), x.rank)


def _steps(x: Value, scale: Operand, axis: int | None) -> Value:
    """PyTorch multiplies by the inverse of the scale, which it takes in the scale's own precision."""
    exact = scale if isinstance(scale, Value | int | float) else scalar(x.builder, scale, torch.float64)
    return x * _parameter(x, 1 / exact, x.dtype, axis)


def _rounded(x: Value, scale: Operand, zero: Operand, axis: int | None, low: Operand, high: Operand) -> Value:
    """As floats."""
    low, high = (_parameter(x, end, x.dtype, None) for end in (low, high))
    return (_steps(x, scale, axis).call("round") + _parameter(x, zero, x.dtype, axis)).clamp(low, high)


def _real(levels: Value, scale: Operand, zero: Operand | None, axis: int | None) -> Value:
    is_float = isinstance(zero, Value) and zero.dtype.is_floating_point
    zeros = (
        [] if zero is None else [_parameter(levels, zero, torch.float32 if is_float else torch.int32, axis)]
    )
    return levels.call("quant.dequantize", _parameter(levels, scale, torch.float32, axis), *zeros)


def _quantize_tensor(
    n: Node, x: Value, scale: Operand, zero: Operand, low: Operand, high: Operand, _: Any
) -> Value:
    return _rounded(x, scale, zero, None, low, high)


def _quantize_channels(
    n: Node, x: Value, scale: Value, zero: Value, axis: int, low: int, high: int, _: Any
) -> Value:
    return _rounded(x, scale, zero, axis, low, high)


def _dequantize_tensor(n: Node, levels: Value, scale: Operand, zero: Operand, *_: Any) -> Value:
    return _real(levels, scale, zero, None)


def _dequantize_channels(
    n: Node, levels: Value, scale: Value, zero: Value | None, axis: int, *_: Any
) -> Value:
    return _real(levels, scale, zero, axis)


def _dequantize_tokens(n: Node, levels: Value, scale: Value, zero: Value, *_: Any) -> Value:
    return levels.call("quant.dequantize", scale.cast(torch.float32), zero)


def _dequantize_groups(
    n: Node, levels: Value, scale: Value, zero: Value | None, low: int, high: int, _: Any, size: int, *__: Any
) -> Value:
    rows = levels.shape[0]
    parts = [x.reshape([rows, x.count // rows]) for x in (scale.cast(torch.float32), zero) if x is not None]
    bits = 4 if (low, high) == ((-8, 7) if levels.dtype.is_signed else (0, 15)) else 0
    return levels.call("quant.dequantize", *parts, bits=bits, axis=1, block=size)


def _fake_channels(
    n: Node, x: Value, scale: Operand, zero: Operand, axis: int | None, low: int, high: int
) -> Value:
    dtype = next(t for t in _LEVELS if torch.iinfo(t).min <= low and high <= torch.iinfo(t).max)
    if isinstance(zero, Value) and zero.dtype.is_floating_point:  # It then takes part in the rounding.
        steps = _steps(x, scale, axis) + _parameter(x, zero, x.dtype, axis)
        return _real(steps.call("round").clamp(low, high).cast(dtype), scale, zero, axis)
    return _real(_rounded(x, scale, zero, axis, low, high).cast(dtype), scale, zero, axis)


def _fake_tensor(n: Node, x: Value, scale: Operand, zero: Operand, low: int, high: int) -> Value:
    return _fake_channels(n, x, scale, zero, None, low, high)


def _choose_parameters(
    n: Node,
    x: Value,
    low: int,
    high: int,
    least_scale: float,
    dtype: torch.dtype,
    *,
    is_symmetric: bool = False,
) -> list[Value]:
    least, most = (x.reduce(extreme, range(x.rank)).flatten() for extreme in ("min", "max"))
    least, most = least.minimum(0), most.maximum(0)
    if is_symmetric:
        scale = (most.maximum(-least) / ((high - low) / 2)).maximum(least_scale)
        return [scale, n.full([1], 128 if dtype == torch.uint8 else 0, torch.int64)]
    scale = ((most - least) / (high - low)).maximum(least_scale)
    return [scale, ((-least / scale).call("round") + low).clamp(low, high)]


def _overloads(*names: str) -> str:
    return " ".join(f"quantized_decomposed::{name}" for name in names)


CONVERTERS: Converters = {
    "fake_quantize_per_channel_affine " + _overloads("fake_quant_per_channel"): _fake_channels,
    "fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams": _fake_tensor,
    _overloads("choose_qparams.tensor"): _choose_parameters,
    _overloads("choose_qparams_symmetric.tensor"): functools.partial(_choose_parameters, is_symmetric=True),
    _overloads("dequantize_per_channel"): _dequantize_channels,
    _overloads("dequantize_per_channel_group"): _dequantize_groups,
    _overloads("dequantize_per_token"): _dequantize_tokens,
    _overloads(*(f"dequantize_per_tensor{form}" for form in ("", ".tensor", ".tensor2"))): _dequantize_tensor,
    _overloads("quantize_per_channel"): _quantize_channels,
    _overloads(*(f"quantize_per_tensor{form}" for form in ("", ".tensor", ".tensor2"))): _quantize_tensor,
}

# PyTorch's own formulas serve for those that no kernel needs to recognise.
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    getattr(torch.ops.quantized_decomposed, name).default: getattr(_decomposed, name)
    for name in (
        "_choose_qparams_per_token_asymmetric_impl",
        "choose_qparams_per_token",
        "choose_qparams_per_token_asymmetric",
        "quantize_per_channel_group",
        "quantize_per_token",
    )
}
