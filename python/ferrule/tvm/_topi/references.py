"""`topi.testing`: operators on numpy arrays, which TVM's tests take as the truth.

Here each is Relay's operator, run unoptimised and in float64. So it checks a compiled result against the
operator's plain formula, and not against anything outside Ferrule.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ferrule.tvm._executors import create_executor
from ferrule.tvm._expressions import Constant
from ferrule.tvm._ops import indexing, layers, windows


def _run(operator: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """A result in float64 gets the first operand's dtype back, if that is a float's."""

    def operand(x: Any) -> Any:
        is_array = isinstance(x, np.ndarray)
        return Constant(x.astype("float64") if x.dtype.kind == "f" else x) if is_array else x

    result = create_executor("debug").evaluate(operator(*map(operand, args), **keywords)).numpy()
    return result.astype(args[0].dtype) if result.dtype == "float64" and args[0].dtype.kind == "f" else result


def _reference(operator: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **keywords: _run(operator, *args, **keywords)


lrn_python, l2_normalize_python = _reference(layers.lrn), _reference(layers.l2_normalize)
dilate_python = _reference(layers.dilate)
gather_python, gather_nd_python = _reference(indexing.gather), _reference(indexing.gather_nd)
sequence_mask = _reference(indexing.sequence_mask)


def softmax_python(a_np: Any, axis: int = 1) -> Any:
    return _run(layers.softmax, a_np, axis)


def log_softmax_python(a_np: Any, axis: int = 1) -> Any:
    return _run(layers.log_softmax, a_np, axis)


def batch_matmul(x: Any, y: Any, out_dtype: Any = None, trans_x: bool = False, trans_y: bool = True) -> Any:
    x, y = (operand.astype(out_dtype or x.dtype) for operand in (x, y))
    return _run(layers.batch_matmul, x, y, "", trans_x, trans_y)


def strided_slice_python(
    data: Any, begin: Any, end: Any, strides: Any, slice_mode: str = "end", axes: Any = None
) -> Any:
    return _run(indexing.strided_slice, data, begin, end, strides, axes, slice_mode)


def one_hot(indices: Any, on_value: Any, off_value: Any, depth: int, axis: int, dtype: Any) -> Any:
    return _run(indexing.one_hot, indices, np.asarray(on_value), np.asarray(off_value), depth, axis, dtype)


def _conv(layouts: str, is_depthwise: bool = False) -> Callable[..., Any]:
    data_layout, kernel_layout = layouts.split()

    def conv(a_np: Any, w_np: Any, stride: Any, padding: Any, groups: int = 1) -> Any:
        groups = a_np.shape[data_layout.index("C")] if is_depthwise else groups
        how = {"groups": groups, "data_layout": data_layout, "kernel_layout": kernel_layout}
        return _run(windows.conv2d if a_np.ndim == 4 else windows.conv3d, a_np, w_np, stride, padding, **how)

    return conv


conv2d_nchw_python, conv2d_nhwc_python = _conv("NCHW OIHW"), _conv("NHWC HWIO")
conv2d_hwcn_python, conv3d_ncdhw_python = _conv("HWCN HWIO"), _conv("NCDHW OIDHW")
depthwise_conv2d_python_nchw, depthwise_conv2d_python_nhwc = (
    _conv("NCHW OIHW", True),
    _conv("NHWC HWOI", True),
)


def conv2d_transpose_nchw_python(
    a_np: Any, w_np: Any, stride: Any, padding: Any, output_padding: Any = 0
) -> Any:
    return _run(windows.conv2d_transpose, a_np, w_np, stride, padding, output_padding=output_padding)


def upsampling_python(data: Any, scale: Any, layout: str = "NCHW") -> Any:
    return _run(windows.upsampling, data, *np.broadcast_to(scale, 2).tolist(), layout)


def bilinear_resize_python(image: Any, out_size: Any, layout: str, align_corners: Any = True) -> Any:
    return _run(windows._resize_as_in_0_6, image, out_size, layout, "bilinear", align_corners)
