"""`relax.op.nn` and `relax.op.image`."""

import math
from collections.abc import Callable
from typing import Any

from ferrule import ir, ops
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.tvm._base import Attributes
from ferrule.tvm._operator import Operand, OptionalOperand, PlainOperator, operator
from ferrule.tvm._ops import common, layers, windows
from ferrule.tvm._ops.common import Axes, PerAxis, Size, Sizes, along, floats, rank, scalar, shape

# So that an `Operand` may default to None, as the bias of `attention` does.


def _activation(name: str, formula: Callable[..., ir.Expr]) -> PlainOperator:
    def translate(data: Operand) -> ir.Expr:
        return formula(data)

    return operator(f"relax.nn.{name}")(translate)


relu, relu6 = _activation("relu", ops.relu), _activation("relu6", lambda x: ops.minimum(ops.relu(x), 6))
gelu, gelu_tanh, selu = (_activation(name, getattr(ops, name)) for name in ("gelu", "gelu_tanh", "selu"))
silu, batch_flatten = (
    _activation("silu", lambda x: x * ops.sigmoid(x)),
    _activation("batch_flatten", layers.batch_flatten.translate),
)


@operator("relax.nn.leakyrelu")
def leakyrelu(data: Operand, alpha: float = 0.01) -> ir.Expr:
    return layers.leaky_relu.translate(floats(data), alpha)


@operator("relax.nn.softplus")
def softplus(data: Operand, beta: float = 1.0, threshold: float = 20.0) -> ir.Expr:
    return ops.where(data * beta > threshold, data, ops.softplus(data * beta) / beta)


@operator("relax.nn.prelu", sizes=1, dtypes=1)
def prelu(data: Operand, alpha: Operand, axis: int = 1) -> ir.Expr:
    """One slope may serve every channel."""
    if list(shape(alpha)) == [1]:
        return ops.where(floats(data) > 0, data, data * ops.reshape(alpha, []))
    return layers.prelu.translate(floats(data), alpha, axis)


@operator("relax.nn.softmax")
def softmax(data: Operand, axis: int = -1) -> ir.Expr:
    return ops.softmax(data, axis)


@operator("relax.nn.log_softmax")
def log_softmax(data: Operand, axis: int = -1) -> ir.Expr:
    return ops.log_softmax(data, axis)


@operator("relax.nn.dropout")
def dropout(data: Operand, rate: float = 0.5) -> tuple[ir.Expr, ir.Expr]:
    return layers.dropout_raw.translate(data)


@operator("relax.nn.pad")
def pad(data: Operand, pad_width: Sizes, pad_mode: str = "constant", pad_value: float = 0.0) -> ir.Expr:
    mode = common.choice(
        "pad_mode", pad_mode, constant="constant", reflect="reflect", replicate="edge", circular="wrap"
    )
    return layers._padded(data, pad_width, pad_value, mode)


@operator("relax.nn.pixel_shuffle")
def pixel_shuffle(data: Operand, upscale_factor: int) -> ir.Expr:
    common.axis_of(2, rank(data))
    *batch, c, h, w = shape(data)
    x = layers.depth_to_space.translate(
        ops.reshape(data, [math.prod(batch), c, h, w]), upscale_factor, "NCHW", "CRD"
    )
    return ops.reshape(x, [*batch, *shape(x)[1:]])


# ---- Norms and losses ----


def _norm_type(result: ir.Type, operands: list[ir.TensorType], attrs: Attributes) -> ir.Type:
    """Relax wants to see that the dtypes are the same. A batch norm's statistics keep their types."""
    if len({operand.dtype for operand in operands}) > 1:
        raise InvalidTypeError(f"the operands of a norm must have one dtype, but they are {operands}")
    if not isinstance(result, ir.TupleType):
        return result
    data: Any = result.items[0]
    is_sure = data.shape is not None or not isinstance(operands[0].shape, tuple)
    return ir.TupleType(
        [data, *(x if is_sure else ir.TensorType(dtype=x.dtype, rank=1) for x in operands[3:])]
    )


_NORM: dict[str, Any] = {"sizes": 1, "dtypes": 1, "shown": _norm_type}


@operator("relax.nn.batch_norm", aligned=True, **_NORM)
def batch_norm(
    data: Operand,
    gamma: Operand,
    beta: Operand,
    moving_mean: Operand,
    moving_var: Operand,
    axis: int,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    momentum: float = 0.1,
    training: bool = True,
) -> tuple[ir.Expr, ...]:
    statistics = moving = moving_mean, moving_var
    if training:
        others = [i for i in range(rank(data)) if i != common.axis_of(axis, rank(data))]
        statistics = ops.mean(data, others), ops.variance(data, others)
        pairs = zip(moving, statistics, strict=True)
        moving = tuple(
            common.with_shape(old, shape(new), "a statistic") * (1 - momentum) + new * momentum
            for old, new in pairs
        )
    return layers.batch_norm.translate(data, gamma, beta, *statistics, axis, epsilon, center, scale)[
        0
    ], *moving


@operator("relax.nn.layer_norm", aligned=True, **_NORM)
def layer_norm(
    data: Operand,
    gamma: Operand,
    beta: Operand,
    axes: Axes,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> ir.Expr:
    return layers.layer_norm.translate(data, gamma, beta, axes, epsilon, center, scale)


@operator("relax.nn.group_norm", **_NORM)
def group_norm(
    data: Operand,
    gamma: Operand,
    beta: Operand,
    num_groups: int,
    channel_axis: int,
    axes: Axes,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> ir.Expr:
    normalised = layers._group_norm(data, num_groups, channel_axis, common.listed(axes), epsilon)
    return layers._affine(normalised, gamma, beta, channel_axis, center, scale)


@operator("relax.nn.instance_norm", **_NORM)
def instance_norm(
    data: Operand,
    gamma: Operand,
    beta: Operand,
    channel_axis: int,
    axes: Axes,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> ir.Expr:
    return layers._affine(ops.standardize(data, axes, epsilon), gamma, beta, channel_axis, center, scale)


@operator("relax.nn.rms_norm", aligned=True, **_NORM)
def rms_norm(data: Operand, weight: Operand, axes: Axes = -1, epsilon: float = 1e-5) -> Any:
    return ops.standardize(data, axes, epsilon, centres=False) * along(weight, axes, data, "the weight")


@operator("relax.nn.cross_entropy_with_logits", sizes=0, dtypes=2)
def cross_entropy_with_logits(predictions: Operand, labels: Operand) -> ir.Expr:
    return layers.cross_entropy_with_logits.translate(predictions, labels)


def _loss_type(result: ir.TensorType, operands: list[ir.TensorType], attrs: Attributes) -> ir.Type:
    is_unranked = attrs["reduction"] == "none" and operands[0].rank is None
    return ir.TensorType(dtype=result.dtype, device=result.device) if is_unranked else result


@operator("relax.nn.nll_loss", sizes=0, dtypes=1, shown=_loss_type)
def nll_loss(
    predictions: Operand,
    targets: Operand,
    weights: OptionalOperand = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> ir.Expr:
    return layers.nll_loss.translate(predictions, targets, weights, reduction, ignore_index)


@operator("relax.nn.attention", dtypes=1)
def attention(
    query: Operand,
    key: Operand,
    value: Operand,
    bias: OptionalOperand = None,
    scale: Any = None,
    causal_mask: Any = None,
) -> Any:
    """Each is [batch, position, head, feature]."""
    q, k, v = (ops.transpose(common.require_rank(x, 4), [0, 2, 1, 3]) for x in (query, key, value))
    operands = [q, k, v] if bias is None else [q, k, v, bias]
    if causal_mask:
        rows, columns = shape(q)[2], shape(k)[2]
        shift = common.choice("causal_mask", causal_mask, TopLeft=0, BottomRight=columns - rows)
        diagonal = ops.abs(scalar(shift, "int64"))  # TVM's, also with more queries than keys.
        operands += [scalar(0, "int64"), ops.iota([rows, 1], 0) + diagonal + 1]
    options = {"has_mask": bias is not None, "has_span": bool(causal_mask)}
    mixed = ir.OpCall(
        "nn.attention", operands, options if scale is None else options | {"scale": float(scale)}
    )
    return ops.transpose(mixed, [0, 2, 1, 3])


# ---- Windows ----


def _conv(count: int) -> PlainOperator:
    axes = windows.SPATIAL[count]

    def conv(
        data: Operand,
        weight: Operand,
        strides: PerAxis = (1,) * count,
        padding: PerAxis = (0,) * count,
        dilation: PerAxis = (1,) * count,
        groups: int = 1,
        data_layout: str = f"NC{axes}",
        kernel_layout: str = f"OI{axes}",
        out_layout: str | None = None,
        out_dtype: str | None = None,
    ) -> ir.Expr:
        return windows._convolve(count, **common.arguments(locals()))

    return operator(f"relax.nn.conv{count}d", dtypes=2)(conv)


def _conv_transpose(count: int) -> PlainOperator:
    axes = windows.SPATIAL[count]

    def conv_transpose(
        data: Operand,
        weight: Operand,
        strides: PerAxis = (1,) * count,
        padding: PerAxis = (0,) * count,
        output_padding: PerAxis = (0,) * count,
        dilation: PerAxis = (1,) * count,
        groups: int = 1,
        data_layout: str = f"NC{axes}",
        kernel_layout: str = f"IO{axes}",
        out_layout: str | None = None,
        out_dtype: str | None = None,
    ) -> ir.Expr:
        result = windows._convolve(count, transposed=True, **common.arguments(locals()))
        pairs = zip(*(common.per_axis(x, count, "strides") for x in (output_padding, strides)), strict=True)
        if any(extra >= stride for extra, stride in pairs):
            raise InvalidValueError(f"the output_padding {output_padding} must be less than the strides")
        return result

    return operator(f"relax.nn.conv{count}d_transpose", dtypes=2)(conv_transpose)


def _pool(count: int, combine: str) -> PlainOperator:
    def translate(
        data: Operand,
        pool_size: PerAxis = (1,) * count,
        strides: PerAxis = (1,) * count,
        padding: PerAxis = (0,) * count,
        dilation: PerAxis = (1,) * count,
        ceil_mode: bool = False,
        count_include_pad: bool = combine == "avg" and count != 2,
        layout: str = f"NC{windows.SPATIAL[count]}",
        out_layout: str | None = None,
    ) -> ir.Expr:
        return windows._pooled(count, combine, keeps_last=False, **common.arguments(locals()))

    return operator(f"relax.nn.{combine}_pool{count}d")(translate)


def _adaptive_pool(count: int) -> PlainOperator:
    def translate(
        data: Operand,
        output_size: PerAxis | None = None,
        layout: str = f"NC{windows.SPATIAL[count]}",
        out_layout: str | None = None,
    ) -> ir.Expr:
        return windows._adaptive(count, "avg", data, output_size, layout, out_layout)

    return operator(f"relax.nn.adaptive_avg_pool{count}d")(translate)


conv1d, conv2d, conv3d = map(_conv, (1, 2, 3))
conv1d_transpose, conv2d_transpose, conv3d_transpose = map(_conv_transpose, (1, 2, 3))
max_pool1d, max_pool2d, max_pool3d = (_pool(count, "max") for count in (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = (_pool(count, "avg") for count in (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_pool, (1, 2, 3))


@operator("relax.image.resize2d")
def _resize2d(
    data: Operand,
    size: Size | Sizes,
    roi: tuple[float, ...] | None = None,
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "round",
    cubic_alpha: float = -0.75,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
) -> ir.Expr:
    return windows._resample(2, half="round", **locals())
