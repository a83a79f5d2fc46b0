"""Convolutions, pools and resizing. Each goes to channels-last and back, which the compiler cancels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes

from ferrule import ir, ops
from ferrule._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ferrule.tvm._base import Attributes
from ferrule.tvm._expressions import Call, Expr, ExprLike
from ferrule.tvm._operator import Dynamic, Operand, PlainOperator, attribute, operator
from ferrule.tvm._ops import common
from ferrule.tvm._ops.common import PerAxis, Size, Sizes, cast, dtype_of, per_axis, relayout, scalar, shape
from ferrule.tvm._scalars import ShapeLike, SizeLike

SPATIAL = {1: "W", 2: "HW", 3: "DHW"}  # The names of that many axes.


def _channels_last(
    data: ir.Expr, count: int, layout: str, out_layout: str | None, apply: Callable[[ir.Expr], ir.Expr]
) -> ir.Expr:
    own = f"N{SPATIAL[count]}C"
    return relayout(apply(relayout(data, layout, own)), own, out_layout or layout)


def _sliding(
    window: Sequence[Size], strides: PerAxis, dilation: PerAxis, padding: PerAxis | str
) -> Attributes:
    """The padding is one amount, one for each axis, all those before and then all those after, or a word."""
    count = len(window)
    strides, dilation = per_axis(strides, count, "strides"), per_axis(dilation, count, "dilation")
    if isinstance(padding, str):  # It comes from TOPI, whose SAME ignores the strides.
        same = common.choice("padding", padding, SAME=1, VALID=0)
        totals = [same * (size - 1) * step for size, step in zip(window, dilation, strict=True)]
        padding = (*((total + 1) // 2 for total in totals), *(total // 2 for total in totals))
    if len(amounts := common.listed(padding)) != 2 * count:
        amounts = per_axis(padding, count, "padding") * 2
    return {"strides": strides, "dilations": dilation, "before": amounts[:count], "after": amounts[count:]}


# ---- Convolutions ----


def _convolve(count: int, data: ir.Expr, weight: ir.Expr, transposed: bool = False, **attrs: Any) -> ir.Expr:
    """The attributes have Relay's names."""
    dtype, groups = attrs["out_dtype"], attrs["groups"]
    weight = relayout(cast(weight, dtype or dtype_of(data)), attrs["kernel_layout"], f"{SPATIAL[count]}IO")
    *window, inputs, outputs = shape(weight)
    stated = per_axis(attrs.get("kernel_size") or tuple(window), count, "kernel_size")
    if all(isinstance(size, int) for size in window) and tuple(window) != stated:
        raise InvalidValueError(f"kernel_size is {attrs['kernel_size']}, but the weight's window is {window}")

    def apply(x: ir.Expr) -> ir.Expr:
        sliding, w = _sliding(window, attrs["strides"], attrs["dilation"], attrs["padding"]), weight
        if transposed:
            extra = per_axis(attrs["output_padding"], count, "output_padding")
            sliding["after"] = [after - more for after, more in zip(sliding["after"], extra, strict=True)]
            return ops.conv_transpose(x, w, groups=groups, **sliding)
        if 1 < groups == shape(x)[-1] == outputs and inputs != 1:  # Depthwise, with the multiplier along I.
            w = ops.reshape(common.move_axis(w, -1, -2), [*window, 1, outputs * inputs])
        return ops.conv(x, w, groups=groups, **sliding)

    def with_channels(x: ir.Expr) -> ir.Expr:
        result, channels = apply(x), attrs.get("channels")
        if isinstance(channels, int) and isinstance(made := shape(result)[-1], int) and made != channels:
            raise InvalidValueError(f"channels is {channels}, but the weight makes {made}")
        return result

    return _channels_last(cast(data, dtype), count, attrs["data_layout"], attrs["out_layout"], with_channels)


def _weights(count: int, transposed: bool, dims: list[Size], attrs: Attributes) -> list[Size] | None:
    if attrs["channels"] is None or attrs["kernel_size"] is None:
        return None
    inputs, outputs, groups = (
        common.sizes_in(attrs["data_layout"], dims)["C"],
        attrs["channels"],
        attrs["groups"],
    )
    sizes = dict(zip(SPATIAL[count], per_axis(attrs["kernel_size"], count, "kernel_size"), strict=True))
    sizes |= {"I": inputs, "O": outputs // groups} if transposed else {"I": inputs // groups, "O": outputs}
    return common.shape_in(attrs["kernel_layout"], sizes)


def _conv(count: int, name: str = "", layout: str = "") -> PlainOperator:
    def translate(
        data: Operand,
        weight: Operand,
        strides: PerAxis = (1,) * count,
        padding: PerAxis = (0,) * count,
        dilation: PerAxis = (1,) * count,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: PerAxis | None = None,
        data_layout: str = layout or f"NC{SPATIAL[count]}",
        kernel_layout: str = f"OI{SPATIAL[count]}",
        out_layout: str = "",
        out_dtype: str | None = "",
    ) -> ir.Expr:
        return _convolve(count, **common.arguments(locals()))

    return operator(name or f"nn.conv{count}d", weights=functools.partial(_weights, count, False))(translate)


def _conv_transpose(count: int) -> PlainOperator:
    def translate(
        data: Operand,
        weight: Operand,
        strides: PerAxis = (1,) * count,
        padding: PerAxis = (0,) * count,
        dilation: PerAxis = (1,) * count,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: PerAxis | None = None,
        data_layout: str = f"NC{SPATIAL[count]}",
        kernel_layout: str = f"IO{SPATIAL[count]}",
        out_layout: str = "",
        output_padding: PerAxis = (0,) * count,
        out_dtype: str | None = "",
    ) -> ir.Expr:
        return _convolve(count, transposed=True, **common.arguments(locals()))

    return operator(f"nn.conv{count}d_transpose", weights=functools.partial(_weights, count, True))(translate)


conv1d, conv2d, conv3d = map(_conv, (1, 2, 3))
contrib_conv2d_nchwc = _conv(2, "nn.contrib_conv2d_NCHWc", "NCHW8c")
conv1d_transpose, conv2d_transpose, conv3d_transpose = map(_conv_transpose, (1, 2, 3))

# ---- Pools ----


def _pooled(count: int, combine: str, data: ir.Expr, *, keeps_last: bool, **attrs: Any) -> ir.Expr:
    """With `ceil_mode` the last window may start beyond the data. Relay keeps it; Relax does not."""

    def apply(x: ir.Expr) -> ir.Expr:
        window = per_axis(attrs["pool_size"], count, "pool_size")
        how = _sliding(window, attrs["strides"], attrs["dilation"], attrs["padding"])
        ceil, counts_padding = bool(attrs["ceil_mode"]), combine == "avg" and bool(attrs["count_include_pad"])
        if ceil and keeps_last:  # It is more padding at the end, which a mean never counts.
            if counts_padding:
                x = ops.pad(x, scalar(0, dtype_of(x)), [0, *how["before"], 0], [0, *how["after"], 0])
                how["before"] = how["after"] = (0,) * count
            how["after"] = [
                after + step - 1 for after, step in zip(how["after"], how["strides"], strict=True)
            ]
            ceil = counts_padding = False
        if combine == "avg":
            return ops.mean_pool(x, window, ceil=ceil, count_padding=counts_padding, **how)
        result = ops.max_pool(x, window, ceil=ceil, **how)
        if common.is_float(x) and _may_be_empty(window, how):  # TVM pads with a finite number.
            lowest = ml_dtypes.finfo(dtype_of(x).dtype).min  # type: ignore[no-untyped-call]
            return ops.maximum(result, scalar(float(lowest), dtype_of(x)))
        return result

    return _channels_last(data, count, attrs["layout"], attrs["out_layout"], apply)


def _may_be_empty(window: Sequence[Size], how: Attributes) -> bool:
    """Whether a window fits into the padding."""
    axes = zip(window, how["dilations"], how["before"], how["after"], strict=True)
    return any(max(before, after) > (size - 1) * step for size, step, before, after in axes)


def _fourth_is_padding(count: int, args: tuple[object, ...], keywords: dict[str, object]) -> bool:
    """A pool's fourth argument is its padding before 0.8, and its dilation from then on."""
    if len(args) > 4:
        return isinstance(args[4], str)
    if len(args) < 4 or keywords.keys() & {"padding", "out_layout"}:
        return False
    fourth, window = (common.listed(attribute(x)) for x in (args[3], args[1]))
    if 0 in fourth or len(fourth) == 2 * count:
        return True
    pairs = zip(per_axis(fourth, count, "dilation"), per_axis(window, count, "pool_size"), strict=True)
    if any(amount >= size for amount, size in pairs):  # As padding, it would fill whole windows.
        return False
    raise InvalidTypeError(
        f"a pool's fourth argument, {args[3]}, is the padding before TVM 0.8 and the dilation from then on\n"
        "  hint: give it as padding= or as dilation="
    )


def _pool(count: int, combine: str) -> Callable[..., Call]:
    def translate(
        data: Operand,
        pool_size: PerAxis = (1,) * count,
        strides: PerAxis = (1,) * count,
        dilation: PerAxis = (1,) * count,
        padding: PerAxis = (0,) * count,
        layout: str = f"NC{SPATIAL[count]}",
        out_layout: str = "",
        ceil_mode: bool = False,
        count_include_pad: bool = False,
    ) -> ir.Expr:
        return _pooled(count, combine, keeps_last=True, **common.arguments(locals()))

    current = operator(f"nn.{combine}_pool{count}d")(translate)

    @functools.wraps(translate)
    def call(*args: object, **keywords: object) -> Call:
        if _fourth_is_padding(count, args, keywords):  # Nor was there an out_layout.
            args = (*args[:3], 1, *args[3:5], *([""] if args[5:] else []), *args[5:])
        return current(*args, **keywords)

    return call


max_pool1d, max_pool2d, max_pool3d = (_pool(count, "max") for count in (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = (_pool(count, "avg") for count in (1, 2, 3))


def _adaptive(
    count: int, combine: str, data: ir.Expr, output_size: PerAxis | None, layout: str, out_layout: str | None
) -> ir.Expr:
    def apply(x: ir.Expr) -> ir.Expr:
        sizes = shape(x)[1:-1] if output_size in (None, ()) else per_axis(output_size, count, "output_size")
        return ops.adaptive_pool(x, "max" if combine == "max" else "mean", sizes)

    return _channels_last(data, count, layout, out_layout, apply)


def _adaptive_pool(count: int, combine: str) -> PlainOperator:
    def adaptive(
        data: Operand,
        output_size: PerAxis | None = None,
        layout: str = f"NC{SPATIAL[count]}",
        out_layout: str = "",
    ) -> ir.Expr:
        return _adaptive(count, combine, data, output_size, layout, out_layout)

    return operator(f"nn.adaptive_{combine}_pool{count}d")(adaptive)


def _global_pool(count: int, combine: str) -> PlainOperator:
    def whole(data: Operand, layout: str = f"NC{SPATIAL[count]}", out_layout: str = "") -> ir.Expr:
        return _adaptive(count, combine, data, 1, layout, out_layout)

    return operator(f"nn.global_{combine}_pool{count}d")(whole)


adaptive_max_pool1d = _adaptive_pool(1, "max")
adaptive_max_pool2d = _adaptive_pool(2, "max")
adaptive_max_pool3d = _adaptive_pool(3, "max")
adaptive_avg_pool1d = _adaptive_pool(1, "avg")
adaptive_avg_pool2d = _adaptive_pool(2, "avg")
adaptive_avg_pool3d = _adaptive_pool(3, "avg")
global_max_pool1d = _global_pool(1, "max")
global_max_pool2d = _global_pool(2, "max")
global_max_pool3d = _global_pool(3, "max")
global_avg_pool1d = _global_pool(1, "avg")
global_avg_pool2d = _global_pool(2, "avg")
global_avg_pool3d = _global_pool(3, "avg")


# ---- Resizing ----

_METHODS = {"nearest_neighbor": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear"}
_METHODS |= {"cubic": "cubic", "bicubic": "cubic"}


def _nearest(x: ir.Expr, axis: int, size: Size, transform: str, rounds_up: bool) -> ir.Expr:
    """In whole numbers, since a float may fall just short of the pixel that it should be."""
    i, old, new = ops.iota([size]), scalar(shape(x)[axis], "int64"), scalar(size, "int64")
    centre = (2 * i + 1) * old
    top, bottom = common.choice(
        "coordinate_transformation_mode",
        transform,
        half_pixel=(centre - new, 2 * new),
        pytorch_half_pixel=(ops.where(new > 1, centre - new, 0), 2 * new),
        tf_half_pixel_for_nn=(centre, 2 * new),
        asymmetric=(i * old, new),
        align_corners=(i * (old - 1), new - 1),
    )
    bottom = ops.maximum(bottom, 1)
    at = (top + bottom - 1 if rounds_up else top) // bottom
    return ops.take(x, ops.maximum(ops.minimum(at, old - 1), 0), axis)


def _resample(
    count: int, data: ir.Expr, size: ir.Expr | Size | Sizes, *, half: str = "round_prefer_ceil", **attrs: Any
) -> ir.Expr:
    """`half` is the core's name for what the rounding method `round` does with one."""
    transform = attrs["coordinate_transformation_mode"]
    if transform == "tf_crop_and_resize":
        raise UnsupportedError("tf_crop_and_resize is not offered by Ferrule")
    method = common.choice("method", attrs["method"].lower(), **_METHODS)
    rounding = attrs.get("rounding_method") or ("round" if transform == "align_corners" else "floor")
    cubic = attrs.get("cubic_alpha", -0.5), bool(attrs.get("cubic_exclude"))

    def resized(x: ir.Expr, sizes: Sizes) -> ir.Expr:
        if method == "nearest" and rounding in ("floor", "ceil"):
            for axis, new in enumerate(sizes, 1):
                x = _nearest(x, axis, new, transform, rounding == "ceil")
            return x
        if transform == "tf_half_pixel_for_nn" and any(
            a == b for a, b in zip(sizes, shape(x)[1:], strict=False)
        ):
            raise UnsupportedError(
                "for a size that stays, tf_half_pixel_for_nn needs nearest_neighbor and floor"
            )
        if attrs.get("out_dtype") and method != "nearest" and dtype_of(x) != "float64":
            x = cast(x, "float32")
        wanted = [shape(x)[0], *sizes, shape(x)[-1]]
        return ops.resize(x, wanted, method, transform, half if rounding == "round" else rounding, *cubic)

    def to_size(sizes: Sizes) -> ir.Expr:
        def apply(x: ir.Expr) -> ir.Expr:
            return cast(resized(x, per_axis(sizes, count, "size")), attrs.get("out_dtype"))

        return _channels_last(data, count, attrs["layout"], "", apply)

    return common.with_sizes(size, to_size)


def _resize(count: int) -> PlainOperator:
    def translate(
        data: Operand,
        size: Dynamic[Size | Sizes],
        roi: tuple[float, ...] | None = None,
        layout: str = f"NC{SPATIAL[count]}",
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        cubic_alpha: float = -0.5,
        cubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: str | None = None,
    ) -> ir.Expr:
        return _resample(count, **common.arguments(locals()))

    return operator(f"image.resize{count}d")(translate)


_resize1d, _resize2d, _resize3d = map(_resize, (1, 2, 3))


def _resize_as_in_0_6(
    data: ExprLike,
    size: Expr | SizeLike | ShapeLike,
    layout: str = "NCHW",
    method: str = "bilinear",
    align_corners: bool | str = True,
    out_dtype: str | None = None,
    **later: object,
) -> Call:
    """In 0.7 the fifth argument became the transformation's name."""
    mode = (
        align_corners
        if isinstance(align_corners, str)
        else "align_corners"
        if align_corners
        else "asymmetric"
    )
    return _resize2d(
        data,
        size,
        None,
        layout,
        method,
        **({"coordinate_transformation_mode": mode, "out_dtype": out_dtype} | later),
    )


def _scaled(size: Size, scale: float) -> Size:
    if scale == int(scale):
        return size * int(scale)
    rounded: Size = ir.scalar("i64", ir.scalar("floor", ir.scalar("f64", size) * scale + 0.5))
    return rounded


def _upsample(data: ir.Expr, scales: tuple[float, ...], layout: str, method: str, transform: str) -> ir.Expr:
    old = common.sizes_in(layout, shape(data))
    sizes = tuple(_scaled(old[axis], scale) for axis, scale in zip(SPATIAL[len(scales)], scales, strict=True))
    return _resample(
        len(scales), data, sizes, layout=layout, method=method, coordinate_transformation_mode=transform
    )


@operator("nn.upsampling")
def upsampling(
    data: Operand,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
    scale: float | None = None,
) -> ir.Expr:
    scales = (scale_h, scale_w) if scale is None else (scale, scale)
    return _upsample(data, scales, layout, method, "align_corners" if align_corners else "asymmetric")


@operator("nn.upsampling3d")
def upsampling3d(
    data: Operand,
    scale_d: float = 1,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCDHW",
    method: str = "nearest_neighbor",
    coordinate_transformation_mode: str = "half_pixel",
) -> ir.Expr:
    return _upsample(data, (scale_d, scale_h, scale_w), layout, method, coordinate_transformation_mode)
