"""The layers of neural networks that slide no window."""

import math
from collections.abc import Iterable
from typing import Any

from ferrule import ir, ops
from ferrule._errors import InvalidValueError
from ferrule.tvm._base import Attributes
from ferrule.tvm._expressions import Expr, ExprLike
from ferrule.tvm._operator import Dynamic, Operand, OptionalOperand, operator
from ferrule.tvm._ops import common
from ferrule.tvm._ops.common import (
    Amount,
    Axes,
    Ints,
    Size,
    Sizes,
    along,
    axis_of,
    cast,
    dtype_of,
    rank,
    scalar,
    shape,
)


def _on_axis(dims: list[Size], attrs: Attributes) -> list[Size]:
    return [dims[axis_of(attrs["axis"], len(dims))]]


@operator("nn.relu")
def relu(data: Operand) -> ir.Expr:
    return ops.relu(data)


@operator("nn.leaky_relu")
def leaky_relu(data: Operand, alpha: float = 0.01) -> ir.Expr:
    return ops.where(data > 0, data, data * scalar(alpha, dtype_of(data)))


@operator("nn.prelu", weights=_on_axis)
def prelu(data: Operand, alpha: Operand, axis: int = 1) -> ir.Expr:
    return ops.where(data > 0, data, data * along(alpha, axis, data, "alpha"))


@operator("nn.softmax")
def softmax(data: Operand, axis: int = -1) -> ir.Expr:
    return ops.softmax(data, axis)


@operator("nn.log_softmax")
def log_softmax(data: Operand, axis: int = -1) -> ir.Expr:
    return ops.log_softmax(data, axis)


@operator("nn.dropout", results=2)
def dropout_raw(data: Operand, rate: float = 0.5) -> tuple[ir.Expr, ir.Expr]:
    """As in inference: nothing is dropped."""
    return data, ops.broadcast(scalar(1, dtype_of(data)), shape(data))


def dropout(data: ExprLike, rate: float = 0.5) -> Expr:
    return dropout_raw(data, rate)[0]


@operator("nn.batch_flatten")
def batch_flatten(data: Operand) -> ir.Expr:
    return ops.reshape(data, [shape(data)[axis_of(0, rank(data))], math.prod(shape(data)[1:])])


@operator("nn.bias_add", weights=_on_axis)
def bias_add(data: Operand, bias: Operand, axis: int = 1) -> ir.Expr:
    biased: ir.Expr = data + along(bias, axis, data, "the bias")
    return biased


# ---- Products ----


def _product(a: ir.Expr, b: ir.Expr, swaps_a: bool, swaps_b: bool, out_dtype: str | None) -> ir.Expr:
    a, b = (common.move_axis(x, -1, -2) if swaps else x for x, swaps in ((a, swaps_a), (b, swaps_b)))
    return ops.matrix_product(cast(a, out_dtype), cast(b, out_dtype or dtype_of(a)))


@operator("nn.dense", weights=lambda dims, attrs: attrs["units"] and [attrs["units"], *dims[-1:]])
def dense(data: Operand, weight: Operand, units: int | None = None, out_dtype: str | None = "") -> ir.Expr:
    if units is not None:
        weight = common.with_shape(weight, [units, *shape(data)[-1:]], "the weight")
    return _product(data, weight, False, True, out_dtype)


@operator("nn.matmul")
def matmul(
    tensor_a: Operand,
    tensor_b: Operand,
    units: int | None = None,
    out_dtype: str | None = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> ir.Expr:
    result = _product(tensor_a, tensor_b, transpose_a, transpose_b, out_dtype)
    return result if units is None else common.with_shape(result, [*shape(result)[:-1], units], "the result")


@operator("nn.batch_matmul")
def batch_matmul(
    tensor_a: Operand,
    tensor_b: Operand,
    out_dtype: str | None = "",
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> ir.Expr:
    return _product(tensor_a, tensor_b, transpose_a, transpose_b, out_dtype)


# ---- Norms ----


def _affine(x: ir.Expr, gamma: ir.Expr, beta: ir.Expr, axes: Axes, center: bool, scale: bool) -> ir.Expr:
    gamma, beta = along(gamma, axes, x, "gamma"), along(beta, axes, x, "beta")
    x = x * gamma if scale else x
    return x + beta if center else x


@operator("nn.batch_norm", results=3, weights=_on_axis)
def batch_norm(
    data: Operand,
    gamma: Operand,
    beta: Operand,
    moving_mean: Operand,
    moving_var: Operand,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> tuple[ir.Expr, ir.Expr, ir.Expr]:
    gamma, beta = (
        x if is_used else ops.broadcast(scalar(neutral, dtype_of(x)), shape(x))
        for x, is_used, neutral in ((gamma, scale, 1), (beta, center, 0))
    )
    return ops.batch_norm(data, gamma, beta, moving_mean, moving_var, axis, epsilon), moving_mean, moving_var


@operator("nn.layer_norm", weights=_on_axis)
def layer_norm(
    data: Operand,
    gamma: Operand,
    beta: Operand,
    axis: Axes = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> ir.Expr:
    return _affine(ops.standardize(data, axis, epsilon), gamma, beta, axis, center, scale)


@operator("nn.instance_norm", weights=_on_axis)
def instance_norm(
    data: Operand,
    gamma: Operand,
    beta: Operand,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> ir.Expr:
    spatial = [i for i in range(1, rank(data)) if i != axis_of(axis, rank(data))]
    return _affine(ops.standardize(data, spatial, epsilon), gamma, beta, axis, center, scale)


def _group_norm(data: ir.Expr, groups: int, axis: int, spatial: Iterable[int], epsilon: float) -> ir.Expr:
    sizes, axis = list(shape(data)), axis_of(axis, rank(data))
    sizes[axis : axis + 1] = groups, sizes[axis] // groups
    over = [axis + 1, *(i + (i > axis) for i in (axis_of(one, rank(data)) for one in spatial))]
    return ops.reshape(ops.standardize(ops.reshape(data, sizes), over, epsilon), shape(data))


@operator("nn.group_norm", weights=_on_axis)
def group_norm(
    data: Operand,
    gamma: Operand,
    beta: Operand,
    num_groups: int,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> ir.Expr:
    spatial = [i for i in range(1, rank(data)) if i != axis_of(axis, rank(data))]
    return _affine(_group_norm(data, num_groups, axis, spatial, epsilon), gamma, beta, axis, center, scale)


@operator("nn.lrn")
def lrn(
    data: Operand, size: int = 5, axis: int = 1, bias: float = 2, alpha: float = 0.00001, beta: float = 0.75
) -> ir.Expr:
    # A window of even size reaches further backward in TVM, and further forward in the core.
    flipped = () if size % 2 else (-1,)
    x = ops.lrn(ops.flip(common.move_axis(data, axis, -1), flipped), size, bias, alpha / size, beta)
    return common.move_axis(ops.flip(x, flipped), -1, axis)


@operator("nn.l2_normalize")
def l2_normalize(data: Operand, eps: float, axis: Axes | None = None) -> Any:
    return data / ops.sqrt(ops.maximum(ops.sum(data * data, axis, True), eps))


@operator("nn.cross_entropy_with_logits")
def cross_entropy_with_logits(predictions: Operand, targets: Operand) -> ir.Expr:
    terms = predictions * common.with_shape(targets, shape(predictions), "the targets")
    return -ops.mean(ops.sum(terms, tuple(range(1, rank(terms))) or None))


@operator("nn.cross_entropy")
def cross_entropy(predictions: Operand, targets: Operand) -> ir.Expr:
    return cross_entropy_with_logits.translate(ops.log(predictions), targets)


@operator("nn.nll_loss")
def nll_loss(
    predictions: Operand,
    targets: Operand,
    weights: OptionalOperand,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> ir.Expr:
    axis, sizes = min(1, rank(predictions) - 1), list(shape(predictions))
    classes = sizes.pop(axis_of(axis, len(sizes)))
    targets = cast(common.with_shape(common.integers(targets), sizes, "the targets"), "int64")
    counts, zero = ops.ne(targets, ignore_index), scalar(0, dtype_of(common.floats(predictions)))
    targets = ops.where(counts, targets, 0)
    weight = (
        zero + 1
        if weights is None
        else ops.take(common.with_shape(weights, [classes], "the weights"), targets)
    )
    chosen = ops.squeeze(ops.take_along(predictions, ops.expand_dims(targets, axis), axis), axis)
    losses, total = ops.where(counts, -chosen * weight, zero), ops.sum(ops.where(counts, weight, zero))
    return common.choice(
        "reduction", reduction, none=losses, sum=ops.sum(losses), mean=ops.sum(losses) / total
    )


# ---- Padding, and moving between axes ----


def _padded(data: ir.Expr, widths: Sizes, value: ir.Expr | Amount, mode: str) -> ir.Expr:
    if len(widths) != 2 * rank(data):
        raise InvalidValueError(
            f"each of the {rank(data)} axes needs two widths, but {len(widths)} were given"
        )
    return ops.pad(data, scalar(value, dtype_of(data)), widths[::2], widths[1::2], mode)


@operator("nn.pad")
def pad(
    data: Operand, pad_width: Dynamic[Sizes], pad_value: Dynamic[Amount] = 0, pad_mode: str = "constant"
) -> ir.Expr:
    mode = common.choice("pad_mode", pad_mode, constant="constant", edge="edge", reflect="reflect")
    if isinstance(pad_width, ir.Expr):
        pad_width = ops.reshape(pad_width, [2 * rank(data)])
    return common.with_sizes(pad_width, lambda widths: _padded(data, widths, pad_value, mode))


@operator("nn.mirror_pad")
def mirror_pad(data: Operand, pad_width: Sizes, mode: str = "SYMMETRIC") -> ir.Expr:
    if not common.choice("mode", mode, SYMMETRIC=True, REFLECT=False):
        return _padded(data, pad_width, 0, "reflect")
    result, sizes = data, shape(_padded(data, pad_width, 0, "constant"))
    for axis, size in enumerate(shape(data)):
        if sizes[axis] != size:
            at = ops.iota([sizes[axis]]) - scalar(pad_width[2 * axis], "int64")
            at = ops.where(at < 0, -1 - at, at)
            result = ops.take(result, ops.minimum(at, scalar(2 * size - 1, "int64") - at), axis)
    return result


@operator("nn.dilate")
def dilate(data: Operand, strides: Ints, dilation_value: float = 0.0) -> ir.Expr:
    is_own = ops.dilate(ops.broadcast(ir.Constant(True), shape(data)), strides)
    return ops.where(is_own, ops.dilate(data, strides), scalar(dilation_value, dtype_of(data)))


@operator("nn.depth_to_space")
def depth_to_space(data: Operand, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> ir.Expr:
    n, c, h, w = shape(x := common.relayout(data, layout, "NCHW"))
    block, c = block_size, c // block_size**2
    sizes, order = common.choice(
        "mode",
        mode,
        DCR=([n, block, block, c, h, w], [0, 3, 4, 1, 5, 2]),
        **dict.fromkeys(("CDR", "CRD"), ([n, c, block, block, h, w], [0, 1, 4, 2, 5, 3])),
    )
    return common.relayout(
        ops.reshape(ops.transpose(ops.reshape(x, sizes), order), [n, c, h * block, w * block]), "NCHW", layout
    )


@operator("nn.space_to_depth")
def space_to_depth(data: Operand, block_size: int, layout: str = "NCHW") -> ir.Expr:
    n, c, h, w = shape(x := common.relayout(data, layout, "NCHW"))
    block, h, w = block_size, h // block_size, w // block_size
    x = ops.transpose(ops.reshape(x, [n, c, h, block, w, block]), [0, 3, 5, 1, 2, 4])
    return common.relayout(ops.reshape(x, [n, c * block**2, h, w]), "NCHW", layout)


@operator("vision.multibox_prior")
def _multibox_prior(
    data: Operand,
    sizes: tuple[float, ...] = (1.0,),
    ratios: tuple[float, ...] = (1.0,),
    steps: tuple[float, ...] = (-1.0, -1.0),
    offsets: tuple[float, ...] = (0.5, 0.5),
    clip: bool = False,
) -> ir.Expr:
    return ops.multibox_prior(data, sizes, ratios, steps, offsets, bool(clip))
