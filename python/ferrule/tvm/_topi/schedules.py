"""TOPI's schedules. All leave the stages alone, so that each keeps the compiler's own kernel."""

from typing import Any

from ferrule.tvm._schedules import Schedule


def _schedule() -> Any:
    return lambda outs, *_layout: Schedule(outs)


_KINDS = """
injective elemwise broadcast reduce concatenate extern softmax dense matmul batch_matmul conv1d_ncw conv1d_nwc
conv2d_nchw conv2d_nhwc conv2d_hwcn conv3d_ncdhw conv3d_ndhwc conv2d_transpose_nchw depthwise_conv2d_nchw
depthwise_conv2d_nhwc group_conv2d_nchw pool adaptive_pool global_pool lrn l2_normalize sort argsort topk scan
multibox_prior
"""
globals().update({f"schedule_{kind}": _schedule() for kind in _KINDS.split()})


def _for_target(_target: Any) -> Any:
    return _schedule()
