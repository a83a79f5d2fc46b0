"""`topi.testing`: operators on numpy arrays, which TVM's tests take as the truth.

Here each is Relay's operator, run unoptimised and in float64. So it checks a compiled result against the
operator's plain formula, and not against anything outside Ferrule.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from numpy.typing import NDArray as HostArray

from ferrule.tvm._executors import create_executor
from ferrule.tvm._expressions import Constant, ExprLike
from ferrule.tvm._ops import indexing, layers, regions, windows

_Array: TypeAlias = HostArray[Any]
_PerAxis: TypeAlias = int | Sequence[int]


def _run(operator: Callable[..., ExprLike], *args: Any, **keywords: object) -> _Array:
    """A result in float64 gets the first operand's dtype back, if that is a float's."""

    def operand(x: object) -> object:
        if not isinstance(x, np.ndarray):
            return x
        return Constant(x.astype("float64") if x.dtype.kind == "f" else x)

    result: _Array = create_executor("debug").evaluate(operator(*map(operand, args), **keywords)).numpy()
    return result.astype(args[0].dtype) if result.dtype == "float64" and args[0].dtype.kind == "f" else result


def _reference(operator: Callable[..., ExprLike]) -> Callable[..., _Array]:
    return lambda *args, **keywords: _run(operator, *args, **keywords)


lrn_python, l2_normalize_python = _reference(layers.lrn), _reference(layers.l2_normalize)
dilate_python = _reference(layers.dilate)
gather_python, gather_nd_python = _reference(indexing.gather), _reference(indexing.gather_nd)
sequence_mask = _reference(indexing.sequence_mask)


def softmax_python(a_np: _Array, axis: int = 1) -> _Array:
    return _run(layers.softmax, a_np, axis)


def log_softmax_python(a_np: _Array, axis: int = 1) -> _Array:
    return _run(layers.log_softmax, a_np, axis)


def batch_matmul(
    x: _Array, y: _Array, out_dtype: DTypeLike | None = None, trans_x: bool = False, trans_y: bool = True
) -> _Array:
    x, y = (operand.astype(out_dtype or x.dtype) for operand in (x, y))
    return _run(layers.batch_matmul, x, y, "", trans_x, trans_y)


def strided_slice_python(
    data: _Array,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int],
    slice_mode: str = "end",
    axes: Sequence[int] | None = None,
) -> _Array:
    return _run(indexing.strided_slice, data, begin, end, strides, axes, slice_mode)


def one_hot(
    indices: _Array, on_value: float, off_value: float, depth: int, axis: int, dtype: DTypeLike
) -> _Array:
    return _run(indexing.one_hot, indices, np.asarray(on_value), np.asarray(off_value), depth, axis, dtype)


def _conv(layouts: str, is_depthwise: bool = False) -> Callable[..., _Array]:
    data_layout, kernel_layout = layouts.split()

    def conv(
        a_np: _Array, w_np: _Array, stride: _PerAxis, padding: _PerAxis | str, groups: int = 1
    ) -> _Array:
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
    a_np: _Array, w_np: _Array, stride: _PerAxis, padding: _PerAxis | str, output_padding: _PerAxis = 0
) -> _Array:
    return _run(windows.conv2d_transpose, a_np, w_np, stride, padding, output_padding=output_padding)


def upsampling_python(data: _Array, scale: _PerAxis, layout: str = "NCHW") -> _Array:
    return _run(windows.upsampling, data, *np.broadcast_to(scale, 2).tolist(), layout)


def bilinear_resize_python(
    image: _Array, out_size: Sequence[int], layout: str, align_corners: bool | str = True
) -> _Array:
    return _run(windows._resize_as_in_0_6, image, out_size, layout, "bilinear", align_corners)


def _resize(operator: Callable[..., ExprLike], usual: str) -> Callable[..., _Array]:
    def resize(
        data: _Array,
        scale: Sequence[float],
        layout: str = usual,
        method: str = "nearest_neighbor",
        coordinate_transformation_mode: str = "align_corners",
    ) -> _Array:
        size = [round(data.shape[layout.index(axis)] * by) for axis, by in zip(usual[2:], scale, strict=True)]
        return _run(operator, data, size, None, layout, method, coordinate_transformation_mode)

    return resize


resize1d_python, resize2d_python = _resize(windows._resize1d, "NCW"), _resize(windows._resize2d, "NCHW")
resize3d_python = _resize(windows._resize3d, "NCDHW")
affine_grid_python, grid_sample_python = _reference(regions.affine_grid), _reference(regions.grid_sample)
crop_and_resize_python = _reference(regions.crop_and_resize)


def _roi_align(layout: str) -> Callable[..., _Array]:
    def roi_align(
        a_np: _Array,
        rois_np: _Array,
        pooled_size: _PerAxis,
        spatial_scale: float,
        sample_ratio: int,
        mode: str | bytes = "avg",
    ) -> _Array:
        return _run(
            regions.roi_align,
            a_np,
            rois_np,
            pooled_size,
            spatial_scale,
            sample_ratio,
            layout,
            os.fsdecode(mode),
        )

    return roi_align


roi_align_nchw_python, roi_align_nhwc_python = _roi_align("NCHW"), _roi_align("NHWC")
