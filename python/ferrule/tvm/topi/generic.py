"""TOPI's schedules and convolutions, which are the same for every target."""

import sys

from ferrule.tvm import _namespaces
from ferrule.tvm._topi.nn import conv2d_nchw, conv2d_nhwc, depthwise_conv2d_nchw, group_conv2d_nchw
from ferrule.tvm._topi.schedules import (
    schedule_adaptive_pool,
    schedule_argsort,
    schedule_batch_matmul,
    schedule_broadcast,
    schedule_concatenate,
    schedule_conv1d_ncw,
    schedule_conv1d_nwc,
    schedule_conv2d_hwcn,
    schedule_conv2d_nchw,
    schedule_conv2d_nhwc,
    schedule_conv2d_transpose_nchw,
    schedule_conv3d_ncdhw,
    schedule_conv3d_ndhwc,
    schedule_dense,
    schedule_depthwise_conv2d_nchw,
    schedule_depthwise_conv2d_nhwc,
    schedule_elemwise,
    schedule_extern,
    schedule_global_pool,
    schedule_group_conv2d_nchw,
    schedule_injective,
    schedule_l2_normalize,
    schedule_lrn,
    schedule_matmul,
    schedule_multibox_prior,
    schedule_pool,
    schedule_reduce,
    schedule_scan,
    schedule_softmax,
    schedule_sort,
    schedule_topk,
)

# Other names that TVM has had for modules.
nn = sys.modules[__name__]

__all__ = [
    "conv2d_nchw",
    "conv2d_nhwc",
    "depthwise_conv2d_nchw",
    "group_conv2d_nchw",
    "schedule_adaptive_pool",
    "schedule_argsort",
    "schedule_batch_matmul",
    "schedule_broadcast",
    "schedule_concatenate",
    "schedule_conv1d_ncw",
    "schedule_conv1d_nwc",
    "schedule_conv2d_hwcn",
    "schedule_conv2d_nchw",
    "schedule_conv2d_nhwc",
    "schedule_conv2d_transpose_nchw",
    "schedule_conv3d_ncdhw",
    "schedule_conv3d_ndhwc",
    "schedule_dense",
    "schedule_depthwise_conv2d_nchw",
    "schedule_depthwise_conv2d_nhwc",
    "schedule_elemwise",
    "schedule_extern",
    "schedule_global_pool",
    "schedule_group_conv2d_nchw",
    "schedule_injective",
    "schedule_l2_normalize",
    "schedule_lrn",
    "schedule_matmul",
    "schedule_multibox_prior",
    "schedule_pool",
    "schedule_reduce",
    "schedule_scan",
    "schedule_softmax",
    "schedule_sort",
    "schedule_topk",
]

_namespaces.refuse_other_names(__name__)
