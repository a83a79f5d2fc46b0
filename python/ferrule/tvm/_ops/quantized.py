"""Relay's `qnn`: arithmetic on levels, each of which stands for `(level - zero_point) * scale`."""

import math
from collections.abc import Iterable

import numpy as np

from ferrule import ir, ops
from ferrule.tvm._base import DataType
from ferrule.tvm._expressions import Expr, ExprLike
from ferrule.tvm._operator import Operand, PlainOperator, operator
from ferrule.tvm._ops import common, layers, shapes, windows
from ferrule.tvm._ops.common import PerAxis, along, cast, dtype_of, integers, scalar, shape


def _laid(parameter: ir.Expr, axis: int, x: ir.Expr) -> ir.Expr:
    """It is one number, or has one for each place along that axis of `x`."""
    if math.prod(shape(parameter)) == 1:
        return ops.reshape(parameter, [])
    return along(parameter, axis, x, "a scale or zero point")


def _centred(levels: ir.Expr, zero: ir.Expr, axis: int = -1) -> ir.Expr:
    return ops.sub(cast(integers(levels), "int32"), _laid(cast(zero, "int32"), axis, levels))


def _clamped(x: ir.Expr, low: int, high: int) -> ir.Expr:
    return ops.minimum(ops.maximum(x, scalar(low, dtype_of(x))), scalar(high, dtype_of(x)))


def _saturated(x: ir.Expr, dtype: str) -> ir.Expr:
    limits = np.iinfo(DataType(dtype).dtype)
    return cast(_clamped(x, limits.min, limits.max), dtype)


def _rescaled(steps: ir.Expr, old: ir.Expr, new: ir.Expr, rounding: str = "UPWARD") -> ir.Expr:
    """Multiplies in integers, as TVM does: by the leading 31 bits of the scales' ratio, and then shifts."""
    bits = ops.bitcast(cast(old, "float64") / cast(new, "float64"), "int64")
    product = cast(steps, "int64") * ((bits % 2**52 + 2**52 + 2**21) // 2**22)
    shift = 1022 + 31 - bits // 2**52
    if common.choice("rounding", rounding, UPWARD=False, TONEAREST=True):
        product = product - cast((product < 0) & (shift > 0), "int64")
    # Beyond these limits, every result is zero or saturates.
    smaller = (ops.shr(product, _clamped(shift - 1, 0, 63)) + 1) // 2
    return ops.where(shift > 0, smaller, ops.shl(_clamped(product, -(2**40), 2**40), _clamped(-shift, 0, 8)))


@operator("qnn.quantize")
def quantize(
    data: Operand, output_scale: Operand, output_zero_point: Operand, axis: int = -1, out_dtype: str = "int8"
) -> ir.Expr:
    steps = ops.round_away(common.floats(data) / _laid(output_scale, axis, data))
    wide = "float64" if DataType(out_dtype).bits > 16 else "float32"
    return _saturated(cast(steps, wide) + _laid(cast(output_zero_point, wide), axis, data), out_dtype)


@operator("qnn.dequantize")
def dequantize(
    data: Operand, input_scale: Operand, input_zero_point: Operand, axis: int = -1, out_dtype: str = "float32"
) -> ir.Expr:
    steps = cast(_centred(data, input_zero_point, axis), "float32")
    return cast(steps * _laid(input_scale, axis, data), out_dtype)


@operator("qnn.requantize")
def requantize(
    data: Operand,
    input_scale: Operand,
    input_zero_point: Operand,
    output_scale: Operand,
    output_zero_point: Operand,
    axis: int = -1,
    rounding: str = "None",
    compute_dtype: str = "None",
    out_dtype: str = "int8",
) -> ir.Expr:
    """TVM's `compute_dtype` of floats only approaches this result."""
    rounding = "UPWARD" if rounding == "None" else rounding
    scales = _laid(input_scale, axis, data), _laid(output_scale, axis, data)
    steps = _rescaled(_centred(data, input_zero_point, axis), *scales, rounding)
    return _saturated(steps + _laid(cast(output_zero_point, "int64"), axis, data), out_dtype)


def _binary(name: str) -> PlainOperator:
    def translate(
        lhs: Operand,
        rhs: Operand,
        lhs_scale: Operand,
        lhs_zero_point: Operand,
        rhs_scale: Operand,
        rhs_zero_point: Operand,
        output_scale: Operand,
        output_zero_point: Operand,
        lhs_axis: int = -1,
        rhs_axis: int = -1,
    ) -> ir.Expr:
        a, b = _centred(lhs, lhs_zero_point, lhs_axis), _centred(rhs, rhs_zero_point, rhs_axis)
        a_scale, b_scale = _laid(lhs_scale, lhs_axis, lhs), _laid(rhs_scale, rhs_axis, rhs)
        if name == "mul":
            steps = _rescaled(a * b, a_scale * b_scale, output_scale)
        else:  # Each side is rounded first.
            a, b = _rescaled(a, a_scale, output_scale), _rescaled(b, b_scale, output_scale)
            steps = a + b if name == "add" else a - b
        return _saturated(steps + cast(output_zero_point, "int64"), dtype_of(lhs))

    return operator(f"qnn.{name}")(translate)


add, subtract, mul = map(_binary, ("add", "subtract", "mul"))


def concatenate(
    data: Iterable[ExprLike],
    input_scales: Iterable[ExprLike],
    input_zero_points: Iterable[ExprLike],
    output_scale: ExprLike,
    output_zero_point: ExprLike,
    axis: int,
) -> Expr:
    parts = zip(data, input_scales, input_zero_points, strict=True)
    return shapes.concatenate([_moved(*part, output_scale, output_zero_point) for part in parts], axis)


@operator("qnn.requantize_alike")
def _moved(data: Operand, scale: Operand, zero: Operand, new_scale: Operand, new_zero: Operand) -> ir.Expr:
    return requantize.translate(data, scale, zero, new_scale, new_zero, out_dtype=dtype_of(data))


# The products give sums of levels. Their scales are operands only for the sake of what reads the program.


@operator("qnn.dense")
def dense(
    data: Operand,
    weight: Operand,
    input_zero_point: Operand,
    kernel_zero_point: Operand,
    input_scale: Operand,
    kernel_scale: Operand,
    units: int | None,
    out_dtype: str = "int32",
) -> ir.Expr:
    x, w = _centred(data, input_zero_point), _centred(weight, kernel_zero_point, 0)
    return cast(layers.dense.translate(x, w, units), out_dtype)


@operator("qnn.batch_matmul")
def batch_matmul(
    x: Operand,
    y: Operand,
    x_zero_point: Operand,
    y_zero_point: Operand,
    x_scale: Operand,
    y_scale: Operand,
    out_dtype: str = "int32",
) -> ir.Expr:
    return cast(
        layers.batch_matmul.translate(_centred(x, x_zero_point), _centred(y, y_zero_point)), out_dtype
    )


@operator("qnn.conv2d")
def conv2d(
    data: Operand,
    kernel: Operand,
    input_zero_point: Operand,
    kernel_zero_point: Operand,
    input_scale: Operand,
    kernel_scale: Operand,
    kernel_size: PerAxis | None,
    channels: int | None,
    strides: PerAxis = (1, 1),
    padding: PerAxis = (0, 0),
    dilation: PerAxis = (1, 1),
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: str = "int32",
) -> ir.Expr:
    x = _centred(data, input_zero_point, data_layout.find("C"))
    w = _centred(kernel, kernel_zero_point, kernel_layout.find("O"))
    layouts = data_layout, kernel_layout, out_layout
    sums = windows.conv2d.translate(x, w, strides, padding, dilation, groups, channels, kernel_size, *layouts)
    return cast(sums, out_dtype)
