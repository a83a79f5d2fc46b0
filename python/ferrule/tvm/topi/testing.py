"""Operators on numpy arrays."""

from ferrule.tvm import _namespaces
from ferrule.tvm._topi.references import (
    affine_grid_python,
    batch_matmul,
    bilinear_resize_python,
    conv2d_hwcn_python,
    conv2d_nchw_python,
    conv2d_nhwc_python,
    conv2d_transpose_nchw_python,
    conv3d_ncdhw_python,
    crop_and_resize_python,
    depthwise_conv2d_python_nchw,
    depthwise_conv2d_python_nhwc,
    dilate_python,
    gather_nd_python,
    gather_python,
    grid_sample_python,
    l2_normalize_python,
    log_softmax_python,
    lrn_python,
    one_hot,
    resize1d_python,
    resize2d_python,
    resize3d_python,
    roi_align_nchw_python,
    roi_align_nhwc_python,
    sequence_mask,
    softmax_python,
    strided_slice_python,
    upsampling_python,
)
from ferrule.tvm._topi.schedules import _for_target as get_broadcast_schedule
from ferrule.tvm._topi.schedules import _for_target as get_elemwise_schedule
from ferrule.tvm._topi.schedules import _for_target as get_injective_schedule
from ferrule.tvm._topi.schedules import _for_target as get_reduce_schedule

__all__ = [
    "affine_grid_python",
    "batch_matmul",
    "bilinear_resize_python",
    "conv2d_hwcn_python",
    "conv2d_nchw_python",
    "conv2d_nhwc_python",
    "conv2d_transpose_nchw_python",
    "conv3d_ncdhw_python",
    "crop_and_resize_python",
    "depthwise_conv2d_python_nchw",
    "depthwise_conv2d_python_nhwc",
    "dilate_python",
    "gather_nd_python",
    "gather_python",
    "get_broadcast_schedule",
    "get_elemwise_schedule",
    "get_injective_schedule",
    "get_reduce_schedule",
    "grid_sample_python",
    "l2_normalize_python",
    "log_softmax_python",
    "lrn_python",
    "one_hot",
    "resize1d_python",
    "resize2d_python",
    "resize3d_python",
    "roi_align_nchw_python",
    "roi_align_nhwc_python",
    "sequence_mask",
    "softmax_python",
    "strided_slice_python",
    "upsampling_python",
]

_namespaces.refuse_other_names(__name__)
