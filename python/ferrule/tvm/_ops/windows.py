"""Convolutions, pools and resizing. Each goes to channels-last and back, which the compiler cancels."""

import functools
from collections.abc import Callable
from typing import Any

from ferrule import ir, ops
from ferrule._errors import InvalidValueError, UnsupportedError
from ferrule.tvm._operator import Dynamic, Operand, operator
from ferrule.tvm._ops import common
from ferrule.tvm._ops.common import cast, per_axis, relayout, shape

SPATIAL = {1: "W", 2: "HW", 3: "DHW"}  # The names of that many axes.


def _channels_last(data: Any, count: int, layout: str, out_layout: Any, apply: Callable[[Any], Any]) -> Any:
    own = f"N{SPATIAL[count]}C"
    return relayout(apply(relayout(data, layout, own)), own, out_layout or layout)


def _sliding(window: Any, strides: Any, dilation: Any, padding: Any) -> dict[str, Any]:
    """The padding is one amount, one for each axis, all those before and then all those after, or a word."""
    count = len(window)
    strides, dilation = per_axis(strides, count, "strides"), per_axis(dilation, count, "dilation")
    if isinstance(padding, str):  # It comes from TOPI, whose SAME ignores the strides.
        same = common.choice("padding", padding, SAME=1, VALID=0)
        totals = [same * (size - 1) * step for size, step in zip(window, dilation, strict=True)]
        padding = (*((total + 1) // 2 for total in totals), *(total // 2 for total in totals))
    if len(common.listed(padding)) != 2 * count:
        padding = per_axis(padding, count, "padding") * 2
    return {"strides": strides, "dilations": dilation, "before": padding[:count], "after": padding[count:]}


# ---- Convolutions ----


def _convolve(count: int, data: Any, weight: Any, transposed: bool = False, **attrs: Any) -> Any:
    """The attributes have Relay's names."""
    dtype, groups = attrs["out_dtype"], attrs["groups"]
    weight = relayout(cast(weight, dtype), attrs["kernel_layout"], f"{SPATIAL[count]}IO")
    *window, inputs, outputs = shape(weight)
    stated = per_axis(attrs.get("kernel_size") or tuple(window), count, "kernel_size")
    if all(isinstance(size, int) for size in window) and tuple(window) != stated:
        raise InvalidValueError(f"kernel_size is {attrs['kernel_size']}, but the weight's window is {window}")

    def apply(x: Any) -> Any:
        sliding, w = _sliding(window, attrs["strides"], attrs["dilation"], attrs["padding"]), weight
        if transposed:
            extra = per_axis(attrs["output_padding"], count, "output_padding")
            sliding["after"] = [after - more for after, more in zip(sliding["after"], extra, strict=True)]
            return ops.conv_transpose(x, w, groups=groups, **sliding)
        if 1 < groups == shape(x)[-1] == outputs and inputs != 1:  # Depthwise, with the multiplier along I.
            w = ops.reshape(common.move_axis(w, -1, -2), [*window, 1, outputs * inputs])
        return ops.conv(x, w, groups=groups, **sliding)

    return _channels_last(cast(data, dtype), count, attrs["data_layout"], attrs["out_layout"], apply)


def _weights(count: int, transposed: bool, dims: list[Any], attrs: dict[str, Any]) -> Any:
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


def _conv(count: int, name: str = "", layout: str = "") -> Any:
    def translate(
        data: Operand,
        weight: Operand,
        strides: Any = (1,) * count,
        padding: Any = (0,) * count,
        dilation: Any = (1,) * count,
        groups: Any = 1,
        channels: Any = None,
        kernel_size: Any = None,
        data_layout: Any = layout or f"NC{SPATIAL[count]}",
        kernel_layout: Any = f"OI{SPATIAL[count]}",
        out_layout: Any = "",
        out_dtype: Any = "",
    ) -> Any:
        return _convolve(count, **common.arguments(locals()))

    return operator(name or f"nn.conv{count}d", weights=functools.partial(_weights, count, False))(translate)


def _conv_transpose(count: int) -> Any:
    def translate(
        data: Operand,
        weight: Operand,
        strides: Any = (1,) * count,
        padding: Any = (0,) * count,
        dilation: Any = (1,) * count,
        groups: Any = 1,
        channels: Any = None,
        kernel_size: Any = None,
        data_layout: Any = f"NC{SPATIAL[count]}",
        kernel_layout: Any = f"IO{SPATIAL[count]}",
        out_layout: Any = "",
        output_padding: Any = (0,) * count,
        out_dtype: Any = "",
    ) -> Any:
        return _convolve(count, transposed=True, **common.arguments(locals()))

    return operator(f"nn.conv{count}d_transpose", weights=functools.partial(_weights, count, True))(translate)


conv1d, conv2d, conv3d = map(_conv, (1, 2, 3))
contrib_conv2d_nchwc = _conv(2, "nn.contrib_conv2d_NCHWc", "NCHW8c")
conv1d_transpose, conv2d_transpose, conv3d_transpose = map(_conv_transpose, (1, 2, 3))

# ---- Pools ----


def _pooled(count: int, combine: str, data: Any, **attrs: Any) -> Any:
    def apply(x: Any) -> Any:
        window = per_axis(attrs["pool_size"], count, "pool_size")
        how = _sliding(window, attrs["strides"], attrs["dilation"], attrs["padding"]) | {
            "ceil": bool(attrs["ceil_mode"])
        }
        if combine == "max":
            return ops.max_pool(x, window, **how)
        return ops.mean_pool(x, window, count_padding=bool(attrs["count_include_pad"]), **how)

    return _channels_last(data, count, attrs["layout"], attrs["out_layout"], apply)


def _pool(count: int, combine: str) -> Any:
    def translate(
        data: Operand,
        pool_size: Any = (1,) * count,
        strides: Any = (1,) * count,
        dilation: Any = (1,) * count,
        padding: Any = (0,) * count,
        layout: Any = f"NC{SPATIAL[count]}",
        out_layout: Any = "",
        ceil_mode: Any = False,
        count_include_pad: Any = False,
    ) -> Any:
        return _pooled(count, combine, **common.arguments(locals()))

    current = operator(f"nn.{combine}_pool{count}d")(translate)

    @functools.wraps(translate)
    def call(*args: Any, **keywords: Any) -> Any:
        """Before 0.8 there was no dilation or out_layout, so the layout came fifth."""
        if len(args) > 4 and isinstance(args[4], str):
            args = (*args[:3], 1, *args[3:5], "", *args[5:])
        return current(*args, **keywords)

    return call


max_pool1d, max_pool2d, max_pool3d = (_pool(count, "max") for count in (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = (_pool(count, "avg") for count in (1, 2, 3))


def _adaptive(count: int, combine: str, data: Any, output_size: Any, layout: str, out_layout: Any) -> Any:
    def apply(x: Any) -> Any:
        sizes = shape(x)[1:-1] if output_size in (None, ()) else per_axis(output_size, count, "output_size")
        return ops.adaptive_pool(x, "max" if combine == "max" else "mean", sizes)

    return _channels_last(data, count, layout, out_layout, apply)


def _whole_pools(count: int, combine: str) -> dict[str, Any]:
    def adaptive(
        data: Operand, output_size: Any = None, layout: Any = f"NC{SPATIAL[count]}", out_layout: Any = ""
    ) -> Any:
        return _adaptive(count, combine, data, output_size, layout, out_layout)

    def whole(data: Operand, layout: Any = f"NC{SPATIAL[count]}", out_layout: Any = "") -> Any:
        return _adaptive(count, combine, data, 1, layout, out_layout)

    pools: dict[str, Any] = {
        f"adaptive_{combine}_pool{count}d": adaptive,
        f"global_{combine}_pool{count}d": whole,
    }
    return {name: operator(f"nn.{name}")(translate) for name, translate in pools.items()}


for _count in (1, 2, 3):
    globals().update(_whole_pools(_count, "max") | _whole_pools(_count, "avg"))

# ---- Resizing ----

_METHODS = {"nearest_neighbor": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear"}
_METHODS |= {"cubic": "cubic", "bicubic": "cubic"}


def _resample(count: int, data: Any, size: Any, **attrs: Any) -> Any:
    transform, method = attrs["coordinate_transformation_mode"], attrs["method"].lower()
    if transform == "tf_crop_and_resize":
        raise UnsupportedError("tf_crop_and_resize is not offered by Ferrule")
    rounding = attrs.get("rounding_method") or (
        "round_prefer_ceil" if transform == "align_corners" else "floor"
    )
    how = (common.choice("method", method, **_METHODS), transform, rounding, attrs.get("cubic_alpha", -0.5))

    def to_size(sizes: tuple[Any, ...]) -> Any:
        def apply(x: Any) -> Any:
            wanted = [shape(x)[0], *per_axis(sizes, count, "size"), shape(x)[-1]]
            return ops.resize(cast(x, attrs.get("out_dtype")), wanted, *how, bool(attrs.get("cubic_exclude")))

        return _channels_last(data, count, attrs["layout"], "", apply)

    return common.with_sizes(size, to_size)


def _resize(count: int) -> Any:
    def translate(
        data: Operand,
        size: Dynamic,
        roi: Any = None,
        layout: Any = f"NC{SPATIAL[count]}",
        method: Any = "linear",
        coordinate_transformation_mode: Any = "half_pixel",
        rounding_method: Any = "",
        cubic_alpha: Any = -0.5,
        cubic_exclude: Any = 0,
        extrapolation_value: Any = 0.0,
        out_dtype: Any = None,
    ) -> Any:
        return _resample(count, **common.arguments(locals()))

    return operator(f"image.resize{count}d")(translate)


_resize1d, _resize2d, _resize3d = map(_resize, (1, 2, 3))


def _resize_as_in_0_6(
    data: Any,
    size: Any,
    layout: str = "NCHW",
    method: str = "bilinear",
    align_corners: Any = True,
    out_dtype: Any = None,
    **later: Any,
) -> Any:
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


def _scaled(size: Any, scale: float) -> Any:
    if scale == int(scale):
        return size * int(scale)
    return ir.scalar("i64", ir.scalar("floor", ir.scalar("f64", size) * scale + 0.5))


def _upsample(data: Any, scales: tuple[float, ...], layout: str, method: str, transform: str) -> Any:
    old = common.sizes_in(layout, shape(data))
    sizes = tuple(_scaled(old[axis], scale) for axis, scale in zip(SPATIAL[len(scales)], scales, strict=True))
    return _resample(
        len(scales), data, sizes, layout=layout, method=method, coordinate_transformation_mode=transform
    )


@operator("nn.upsampling")
def upsampling(
    data: Operand,
    scale_h: Any = 1,
    scale_w: Any = 1,
    layout: Any = "NCHW",
    method: Any = "nearest_neighbor",
    align_corners: Any = False,
    scale: Any = None,
) -> Any:
    scales = (scale_h, scale_w) if scale is None else (scale, scale)
    return _upsample(data, scales, layout, method, "align_corners" if align_corners else "asymmetric")


@operator("nn.upsampling3d")
def upsampling3d(
    data: Operand,
    scale_d: Any = 1,
    scale_h: Any = 1,
    scale_w: Any = 1,
    layout: Any = "NCDHW",
    method: Any = "nearest_neighbor",
    coordinate_transformation_mode: Any = "half_pixel",
) -> Any:
    return _upsample(data, (scale_d, scale_h, scale_w), layout, method, coordinate_transformation_mode)
