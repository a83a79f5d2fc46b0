"""`topi.nn`."""

from typing import Any

from ferrule.tvm._ops import common, layers, shapes, windows
from ferrule.tvm._tensors import Tensor
from ferrule.tvm._topi.common import apply, renamed
from ferrule.tvm._topi.math import _as_tensor

# ruff: noqa: N803 - These are TVM's names.

relu, leaky_relu, prelu = (
    renamed(layers.relu, "x"),
    renamed(layers.leaky_relu, "x"),
    renamed(layers.prelu, "x", "slope"),
)
softmax, fast_softmax, log_softmax = (
    renamed(x, "x") for x in (layers.softmax, layers.softmax, layers.log_softmax)
)
flatten, l2_normalize, nll_loss = map(renamed, (layers.batch_flatten, layers.l2_normalize, layers.nll_loss))
depth_to_space, space_to_depth = renamed(layers.depth_to_space), renamed(layers.space_to_depth)
layer_norm, upsampling, upsampling3d = map(
    renamed, (layers.layer_norm, windows.upsampling, windows.upsampling3d)
)
_resize, _resize2d = (
    renamed(windows._resize_as_in_0_6),
    renamed(lambda data, roi, size, *more, **options: windows._resize2d(data, size, None, *more, **options)),
)


def _with_bias(product: Any, bias: Tensor | None) -> Any:
    return product if bias is None else product + _as_tensor(bias, product.dtype)


def dense(data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: Any = None) -> Any:
    return _with_bias(apply(layers.dense, data, weight, out_dtype=out_dtype), bias)


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Any = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Any:
    return _with_bias(
        apply(layers.matmul, tensor_a, tensor_b, None, out_dtype, transpose_a, transpose_b), bias
    )


def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    oshape: Any = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Any:
    return apply(layers.batch_matmul, tensor_a, tensor_b, out_dtype, transpose_a, transpose_b)


def _widths(before: Any, after: Any) -> list[Any]:
    return list(zip(before, after or before, strict=True))


def pad(data: Tensor, pad_before: Any, pad_after: Any = None, pad_value: Any = 0.0, name: str = "") -> Any:
    return apply(layers.pad, data, _widths(pad_before, pad_after), pad_value)


def mirror_pad(
    data: Tensor, pad_before: Any, pad_after: Any = None, mode: str = "SYMMETRIC", name: str = ""
) -> Any:
    return apply(layers.mirror_pad, data, _widths(pad_before, pad_after), mode)


def dilate(data: Tensor, strides: Any, dilation_value: Any = 0.0, name: str = "") -> Any:
    return apply(layers.dilate, data, strides, dilation_value)


def lrn(
    data: Tensor, size: int, axis: int = 1, alpha: float = 0.0001, beta: float = 0.75, bias: float = 2
) -> Any:
    return apply(layers.lrn, data, size, axis, bias, alpha, beta)


def scale_shift_nchw(Input: Tensor, Scale: Tensor, Shift: Tensor) -> Any:
    return apply(layers.bias_add, Input * apply(shapes.expand_dims, Scale, 1, 2), Shift, 1)


def scale_shift_nhwc(Input: Tensor, Scale: Tensor, Shift: Tensor) -> Any:
    return Input * Scale + Shift


# ---- Windows ----


def _conv(
    data: Any,
    kernel: Any,
    strides: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    layouts: str,
    out_dtype: Any,
) -> Any:
    data_layout, kernel_layout = layouts.split()
    operator = (windows.conv1d, windows.conv2d, windows.conv3d)[data.ndim - 3]
    how = {"data_layout": data_layout, "kernel_layout": kernel_layout, "out_dtype": out_dtype}
    return apply(operator, data, kernel, strides, padding, dilation, groups, **how)


def _plain(layouts: str, is_depthwise: bool = False) -> Any:
    def conv(
        Input: Tensor,
        Filter: Tensor,
        stride: Any = 1,
        padding: Any = "VALID",
        dilation: Any = 1,
        out_dtype: Any = None,
    ) -> Any:
        groups = Input.shape[layouts.index("C")] if is_depthwise else 1
        return _conv(Input, Filter, stride, padding, dilation, groups, layouts, out_dtype)

    return conv


def _grouped(layouts: str) -> Any:
    def conv(
        Input: Tensor,
        Filter: Tensor,
        stride: Any,
        padding: Any,
        dilation: Any,
        groups: int,
        out_dtype: Any = None,
    ) -> Any:
        return _conv(Input, Filter, stride, padding, dilation, groups, layouts, out_dtype)

    return conv


conv1d_ncw, conv1d_nwc = _plain("NCW OIW"), _plain("NWC WIO")
conv2d_nchw, conv2d_nhwc, conv2d_hwcn = _plain("NCHW OIHW"), _plain("NHWC HWIO"), _plain("HWCN HWIO")
depthwise_conv2d_nchw, depthwise_conv2d_nhwc = _plain("NCHW OIHW", True), _plain("NHWC HWOI", True)
group_conv2d_nchw, group_conv2d_nhwc = _grouped("NCHW OIHW"), _grouped("NHWC HWIO")
conv3d_ncdhw, conv3d_ndhwc = _grouped("NCDHW OIDHW"), _grouped("NDHWC DHWIO")


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: Any = None,
    *,
    layout: str = "",
) -> Any:
    layout = layout or data_layout
    if kernel_layout.islower():  # Before 0.9 the dtype came in its place.
        kernel_layout, out_dtype = "", kernel_layout
    layouts = f"{layout} {kernel_layout or ('OIHW' if layout == 'NCHW' else 'HWIO')}"
    return _conv(input, filter, strides, padding, dilation, 1, layouts, out_dtype)


def conv2d_transpose_nchw(
    Input: Tensor, Filter: Tensor, strides: Any, padding: Any, out_dtype: Any, output_padding: Any = 0
) -> Any:
    return apply(
        windows.conv2d_transpose,
        Input,
        Filter,
        strides,
        padding,
        output_padding=output_padding,
        out_dtype=out_dtype,
    )


def _pool(count: int) -> Any:
    def pool(
        data: Tensor,
        kernel: Any,
        stride: Any,
        dilation: Any,
        padding: Any,
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = f"NC{windows.SPATIAL[count]}",
        count_include_pad: bool = True,
    ) -> Any:
        operator = common.choice(
            "pool_type", pool_type, **{x: vars(windows)[f"{x}_pool{count}d"] for x in ("max", "avg")}
        )
        return apply(
            operator, data, kernel, stride, dilation, padding, layout, "", ceil_mode, count_include_pad
        )

    return pool


pool1d, pool2d, pool3d = map(_pool, (1, 2, 3))


def pool(
    data: Tensor, kernel: Any, stride: Any, padding: Any, pool_type: str, *more: Any, **options: Any
) -> Any:
    return pool2d(data, kernel, stride, 1, padding, pool_type, *more, **options)


def adaptive_pool(data: Tensor, output_size: Any, pool_type: str, layout: str = "NCHW") -> Any:
    operator = common.choice(
        "pool_type", pool_type, **{x: vars(windows)[f"adaptive_{x}_pool2d"] for x in ("max", "avg")}
    )
    return apply(operator, data, output_size, layout)


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Any:
    return adaptive_pool(data, 1, pool_type, layout)
