"""`topi.nn`."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ferrule.tvm._base import in_relax, refuse_options
from ferrule.tvm._ops import common, layers, shapes, windows
from ferrule.tvm._relax import nn as relax_nn
from ferrule.tvm._scalars import ShapeLike, SizeLike
from ferrule.tvm._tensors import Tensor, apply, as_tensor
from ferrule.tvm._topi.common import renamed

# ruff: noqa: N803 - These are TVM's names.

_PerAxis: TypeAlias = int | Sequence[int]
_Padding: TypeAlias = _PerAxis | str

relu, leaky_relu, prelu = (
    renamed(layers.relu, "x"),
    renamed(layers.leaky_relu, "x"),
    renamed(layers.prelu, "x", "slope"),
)
softmax, fast_softmax, log_softmax = (
    renamed(x, "x") for x in (layers.softmax, layers.softmax, layers.log_softmax)
)
flatten, l2_normalize, nll_loss = (
    renamed(layers.batch_flatten),
    renamed(layers.l2_normalize),
    renamed(layers.nll_loss),
)
depth_to_space, space_to_depth = renamed(layers.depth_to_space), renamed(layers.space_to_depth)
layer_norm, upsampling3d = renamed(layers.layer_norm), renamed(windows.upsampling3d)
_resize = renamed(windows._resize_as_in_0_6)


def upsampling(
    data: Tensor,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
    output_shape: ShapeLike | None = None,
    *,
    scale: float | None = None,
) -> Tensor:
    refuse_options("topi.nn.upsampling", output_shape=output_shape)
    return apply(windows.upsampling, data, scale_h, scale_w, layout, method, align_corners, scale)


def _resize2d(
    data: Tensor,
    roi: Sequence[float] | None,
    size: ShapeLike,
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    bicubic_alpha: float | None = None,
    bicubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
) -> Tensor:
    """Only `tf_crop_and_resize`, which is refused, would read the `roi`."""
    operator, alpha = (relax_nn._resize2d, -0.75) if in_relax.get() else (windows._resize2d, -0.5)
    how = layout, method, coordinate_transformation_mode, rounding_method
    cubic = alpha if bicubic_alpha is None else bicubic_alpha, bicubic_exclude
    return apply(operator, data, size, None, *how, *cubic, extrapolation_value, out_dtype)


def _with_bias(product: Tensor, bias: Tensor | None) -> Tensor:
    return product if bias is None else as_tensor(product + as_tensor(bias, product.dtype))


def dense(data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: str | None = None) -> Tensor:
    return _with_bias(apply(layers.dense, data, weight, out_dtype=out_dtype), bias)


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    return _with_bias(
        apply(layers.matmul, tensor_a, tensor_b, None, out_dtype, transpose_a, transpose_b), bias
    )


def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    oshape: ShapeLike | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    return apply(layers.batch_matmul, tensor_a, tensor_b, out_dtype, transpose_a, transpose_b)


def _widths(before: ShapeLike, after: ShapeLike | None) -> list[tuple[SizeLike, SizeLike]]:
    return list(zip(before, after or before, strict=True))


def pad(
    data: Tensor,
    pad_before: ShapeLike,
    pad_after: ShapeLike | None = None,
    pad_value: float = 0.0,
    name: str = "",
) -> Tensor:
    return apply(layers.pad, data, _widths(pad_before, pad_after), pad_value)


def mirror_pad(
    data: Tensor,
    pad_before: ShapeLike,
    pad_after: ShapeLike | None = None,
    mode: str = "SYMMETRIC",
    name: str = "",
) -> Tensor:
    return apply(layers.mirror_pad, data, _widths(pad_before, pad_after), mode)


def dilate(data: Tensor, strides: _PerAxis, dilation_value: float = 0.0, name: str = "") -> Tensor:
    return apply(layers.dilate, data, strides, dilation_value)


def lrn(
    data: Tensor, size: int, axis: int = 1, alpha: float = 0.0001, beta: float = 0.75, bias: float = 2
) -> Tensor:
    return apply(layers.lrn, data, size, axis, bias, alpha, beta)


def scale_shift_nchw(Input: Tensor, Scale: Tensor, Shift: Tensor) -> Tensor:
    return apply(layers.bias_add, Input * apply(shapes.expand_dims, Scale, 1, 2), Shift, 1)


def scale_shift_nhwc(Input: Tensor, Scale: Tensor, Shift: Tensor) -> Tensor:
    return as_tensor(Input * Scale + Shift)


# ---- Windows ----


def _conv(
    data: Tensor,
    kernel: Tensor,
    strides: _PerAxis,
    padding: _Padding,
    dilation: _PerAxis,
    groups: SizeLike,
    layouts: str,
    out_dtype: str | None,
) -> Tensor:
    data_layout, kernel_layout = layouts.split()
    operator = (windows.conv1d, windows.conv2d, windows.conv3d)[data.ndim - 3]
    how = {"data_layout": data_layout, "kernel_layout": kernel_layout, "out_dtype": out_dtype}
    return apply(operator, data, kernel, strides, padding, dilation, groups, **how)


def _plain(layouts: str, is_depthwise: bool = False, usual_dtype: str | None = None) -> Callable[..., Tensor]:
    def conv(
        Input: Tensor,
        Filter: Tensor,
        stride: _PerAxis = 1,
        padding: _Padding = "VALID",
        dilation: _PerAxis = 1,
        out_dtype: str | None = usual_dtype,
    ) -> Tensor:
        groups = Input.shape[layouts.index("C")] if is_depthwise else 1
        return _conv(Input, Filter, stride, padding, dilation, groups, layouts, out_dtype)

    return conv


def _grouped(layouts: str, usual_dtype: str | None = None) -> Callable[..., Tensor]:
    def conv(
        Input: Tensor,
        Filter: Tensor,
        stride: _PerAxis,
        padding: _Padding,
        dilation: _PerAxis,
        groups: int,
        out_dtype: str | None = usual_dtype,
    ) -> Tensor:
        return _conv(Input, Filter, stride, padding, dilation, groups, layouts, out_dtype)

    return conv


conv1d_ncw, conv1d_nwc = _plain("NCW OIW"), _plain("NWC WIO")
conv2d_nchw, conv2d_nhwc = _plain("NCHW OIHW"), _plain("NHWC HWIO", usual_dtype="float32")
conv2d_hwcn, depthwise_conv2d_nchw = _plain("HWCN HWIO"), _plain("NCHW OIHW", True)
group_conv2d_nchw, group_conv2d_nhwc = _grouped("NCHW OIHW"), _grouped("NHWC HWIO")
conv3d_ncdhw, conv3d_ndhwc = _grouped("NCDHW OIDHW"), _grouped("NDHWC DHWIO", usual_dtype="float32")


def _layout_and_dtype(kernel_layout: str, out_dtype: str | None) -> tuple[str, str | None]:
    """In older versions the dtype came in the place of the layout."""
    return (kernel_layout, out_dtype) if str(kernel_layout).isupper() else ("", kernel_layout or out_dtype)


def depthwise_conv2d_nhwc(
    Input: Tensor,
    Filter: Tensor,
    stride: _PerAxis = 1,
    padding: _Padding = "VALID",
    dilation: _PerAxis = 1,
    kernel_layout: str = "HWOI",
    out_dtype: str | None = None,
) -> Tensor:
    kernel_layout, out_dtype = _layout_and_dtype(kernel_layout, out_dtype)
    return _plain(f"NHWC {kernel_layout or 'HWOI'}", True)(
        Input, Filter, stride, padding, dilation, out_dtype
    )


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: _PerAxis,
    padding: _Padding,
    dilation: _PerAxis,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
    *,
    layout: str = "",
) -> Tensor:
    layout = layout or data_layout
    kernel_layout, out_dtype = _layout_and_dtype(kernel_layout, out_dtype)
    layouts = f"{layout} {kernel_layout or ('OIHW' if layout == 'NCHW' else 'HWIO')}"
    return _conv(input, filter, strides, padding, dilation, 1, layouts, out_dtype)


def conv2d_transpose_nchw(
    Input: Tensor,
    Filter: Tensor,
    strides: _PerAxis,
    padding: _Padding,
    out_dtype: str | None,
    output_padding: _PerAxis = 0,
) -> Tensor:
    return apply(
        windows.conv2d_transpose,
        Input,
        Filter,
        strides,
        padding,
        output_padding=output_padding,
        out_dtype=out_dtype,
    )


def _pool(count: int) -> Callable[..., Tensor]:
    def pool(
        data: Tensor,
        kernel: _PerAxis,
        stride: _PerAxis,
        dilation: _PerAxis,
        padding: _Padding,
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = f"NC{windows.SPATIAL[count]}",
        count_include_pad: bool = True,
    ) -> Tensor:
        pools = vars(relax_nn if in_relax.get() else windows)
        operator = common.choice(
            "pool_type", pool_type, **{x: pools[f"{x}_pool{count}d"] for x in ("max", "avg")}
        )
        how = {"dilation": dilation, "padding": padding, "ceil_mode": ceil_mode, "layout": layout}
        return apply(operator, data, kernel, stride, count_include_pad=count_include_pad, **how)

    return pool


pool1d, pool2d, pool3d = map(_pool, (1, 2, 3))


def pool(
    data: Tensor,
    kernel: _PerAxis,
    stride: _PerAxis,
    padding: _Padding,
    pool_type: str,
    *more: object,
    **options: object,
) -> Tensor:
    return pool2d(data, kernel, stride, 1, padding, pool_type, *more, **options)


def adaptive_pool(data: Tensor, output_size: _PerAxis, pool_type: str, layout: str = "NCHW") -> Tensor:
    operator = common.choice(
        "pool_type", pool_type, max=windows.adaptive_max_pool2d, avg=windows.adaptive_avg_pool2d
    )
    return apply(operator, data, output_size, layout)


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Tensor:
    return adaptive_pool(data, 1, pool_type, layout)
