"""Relay's operators that read an image at computed points, and those that filter boxes."""

import functools
import itertools
from collections.abc import Sequence

from ferrule import ir, ops
from ferrule.tvm._operator import Dynamic, Operand, operator
from ferrule.tvm._ops import common
from ferrule.tvm._ops.common import (
    PerAxis,
    Sizes,
    cast,
    dtype_of,
    floats,
    relayout,
    require_rank,
    scalar,
    shape,
)


def _column(table: ir.Expr, number: int, rank: int) -> ir.Expr:
    """Laid along the first of that many axes."""
    return ops.reshape(common.slice_axis(table, 1, number, 1), [shape(table)[0], *[1] * (rank - 1)])


def _counting(size: common.Size, axis: int, rank: int, dtype: str) -> ir.Expr:
    return cast(ops.reshape(ops.iota([size]), [size if i == axis else 1 for i in range(rank)]), dtype)


def _pixels(images: ir.Expr, which: ir.Expr, places: Sequence[ir.Expr]) -> ir.Expr:
    """Of channels-last images, at whole places, which are clamped."""
    count, height, width, channels = shape(images)
    y, x = (
        ops.maximum(ops.minimum(cast(at, "int64"), scalar(size - 1, "int64")), 0)
        for at, size in zip(places, (height, width), strict=True)
    )
    index = (cast(which, "int64") * scalar(height, "int64") + y) * scalar(width, "int64") + x
    return ops.take(ops.reshape(images, [count * height * width, channels]), index, 0)


def _bilinear(images: ir.Expr, which: ir.Expr, places: Sequence[ir.Expr]) -> ir.Expr:
    sides = [[(low := ops.floor(at), low + 1 - at), (low + 1, at - low)] for at in places]
    terms: list[ir.Expr] = [
        _pixels(images, which, (y, x)) * ops.expand_dims(down * across, -1)
        for (y, down), (x, across) in itertools.product(*sides)
    ]
    return functools.reduce(ops.add, terms)


@operator("image.grid_sample")
def grid_sample(
    data: Operand,
    grid: Operand,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> ir.Expr:
    """The grid's coordinates lie along its second axis."""
    own, mode = (
        common.choice("layout", layout, NCHW="NHWC", NCDHW="NDHWC"),
        common.choice("method", method, bilinear="linear", nearest="nearest", bicubic="cubic"),
    )
    points = common.move_axis(require_rank(grid, len(own), "the grid"), 1, -1)
    sampled = ir.OpCall(
        "nn.grid_sample",
        [relayout(data, layout, own), points],
        {"mode": mode, "padding": padding_mode, "aligns_corners": bool(align_corners)},
    )
    return relayout(sampled, own, layout)


@operator("image.affine_grid")
def affine_grid(data: Operand, target_shape: tuple[int, int]) -> ir.Expr:
    theta = common.with_shape(floats(data), [shape(data)[0], 2, 3], "the matrices")
    y, x = (
        _counting(size, axis, 4, dtype_of(data)) * (2 / max(size - 1, 1)) - 1
        for axis, size in enumerate(target_shape, 2)
    )
    across, down, offset = (ops.expand_dims(common.slice_axis(theta, 2, i, 1), 3) for i in range(3))
    return ops.add(across * x + down * y, offset)


@operator("image.crop_and_resize")
def crop_and_resize(
    data: Operand,
    boxes: Operand,
    box_indices: Operand,
    crop_size: tuple[int, int],
    layout: str,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
) -> ir.Expr:
    images, corners = (
        cast(relayout(data, layout, "NHWC"), "float32"),
        cast(require_rank(boxes, 2, "the boxes"), "float32"),
    )
    places, is_inside = [], scalar(True, "bool")
    for axis, count in enumerate(crop_size):
        first, last = _column(corners, axis, 3), _column(corners, axis + 2, 3)
        end = scalar(shape(images)[axis + 1] - 1, "float32")
        at = first * end + end * (last - first) / max(count - 1, 1) * _counting(count, axis + 1, 3, "float32")
        places.append(at)
        is_inside = is_inside & (at >= 0) & (at <= end)
    which = ops.reshape(box_indices, [shape(boxes)[0], 1, 1])
    if common.choice("method", method, bilinear=True, nearest_neighbor=False):
        crops = _bilinear(images, which, places)
    else:
        crops = _pixels(images, which, [ops.round_away(at) for at in places])
    filled = ops.where(ops.expand_dims(is_inside, -1), crops, scalar(extrapolation_value, "float32"))
    return cast(relayout(filled, "NHWC", layout), out_dtype or dtype_of(data))


@operator("vision.roi_align")
def roi_align(
    data: Operand,
    rois: Operand,
    pooled_size: PerAxis,
    spatial_scale: float,
    sample_ratio: int = -1,
    layout: str = "NCHW",
    mode: str = "avg",
) -> ir.Expr:
    """On the way, the axes are [region, row, sample of the row, column, sample of the column]."""
    images, dtype, bins = (
        relayout(floats(data), layout, "NHWC"),
        dtype_of(data),
        common.per_axis(pooled_size, 2, "pooled_size"),
    )
    corners = common.with_shape(rois, [shape(rois)[0], 5], "the regions") * spatial_scale
    starts = [_column(corners, 2 - i, 5) for i in range(2)]
    steps = [ops.maximum(_column(corners, 4 - i, 5) - starts[i], 1) / bins[i] for i in range(2)]
    counts = [scalar(sample_ratio, dtype) if sample_ratio > 0 else ops.ceil(step) for step in steps]
    averages = common.choice("mode", mode, avg=True, max=False)

    def pooled(most: Sizes) -> ir.Expr:
        places, is_sample, is_inside = [], scalar(True, "bool"), scalar(True, "bool")
        for i in range(2):
            sample, size = _counting(most[i], 2 * i + 2, 5, dtype), scalar(shape(images)[i + 1], dtype)
            at = (
                starts[i]
                + _counting(bins[i], 2 * i + 1, 5, dtype) * steps[i]
                + (sample + 0.5) * steps[i] / counts[i]
            )
            is_sample, is_inside = is_sample & (sample < counts[i]), is_inside & (at >= -1) & (at <= size)
            places.append(ops.minimum(ops.maximum(at, 0), size - 1))
        values = ops.where(ops.expand_dims(is_inside, -1), _bilinear(images, _column(rois, 0, 5), places), 0)
        values = values / ops.expand_dims(counts[0] * counts[1], -1) if averages else values
        taken = ops.where(ops.expand_dims(is_sample, -1), values, 0 if averages else -float("inf"))
        return relayout((ops.sum if averages else ops.max)(taken, axis=(2, 4)), "NHWC", layout)

    if sample_ratio > 0:
        return pooled((sample_ratio, sample_ratio))
    return common.with_sizes(ops.maximum(ops.stack([ops.max(cast(x, "int64")) for x in counts]), 1), pooled)


@operator("vision.get_valid_counts")
def get_valid_counts(
    data: Operand, score_threshold: Dynamic[float], id_index: int = 0, score_index: int = 1
) -> list[ir.Expr]:
    """How many boxes pass, those boxes moved to the front, and where they were. The rest are -1."""
    count, length, _ = shape(require_rank(data, 3))
    passes = common.slice_axis(data, 2, score_index, 1) > scalar(score_threshold, dtype_of(data))
    if id_index >= 0:
        passes = passes & (common.slice_axis(data, 2, id_index, 1) >= 0)
    order = ops.argsort(cast(passes, "int32"), axis=1, descending=True)
    kept = ops.take_along(passes, order, 1)
    boxes = ops.where(kept, ops.take_along(data, ops.broadcast(order, shape=shape(data)), 1), -1)
    places = ops.reshape(ops.where(kept, cast(order, "int32"), -1), [count, length])
    return [ops.sum(cast(passes, "int32"), axis=(1, 2)), boxes, places]
