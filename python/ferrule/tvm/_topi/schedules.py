"""TOPI's schedules. All leave the stages alone, so that each keeps the compiler's own kernel."""

from collections.abc import Callable

from ferrule.tvm._schedules import Schedule


def _schedule() -> Callable[..., Schedule]:
    return lambda outs, *_layout: Schedule(outs)


schedule_injective = _schedule()
schedule_elemwise = _schedule()
schedule_broadcast = _schedule()
schedule_reduce = _schedule()
schedule_concatenate = _schedule()
schedule_extern = _schedule()
schedule_softmax = _schedule()
schedule_dense = _schedule()
schedule_matmul = _schedule()
schedule_batch_matmul = _schedule()
schedule_conv1d_ncw = _schedule()
schedule_conv1d_nwc = _schedule()
schedule_conv2d_nchw = _schedule()
schedule_conv2d_nhwc = _schedule()
schedule_conv2d_hwcn = _schedule()
schedule_conv3d_ncdhw = _schedule()
schedule_conv3d_ndhwc = _schedule()
schedule_conv2d_transpose_nchw = _schedule()
schedule_depthwise_conv2d_nchw = _schedule()
schedule_depthwise_conv2d_nhwc = _schedule()
schedule_group_conv2d_nchw = _schedule()
schedule_pool = _schedule()
schedule_adaptive_pool = _schedule()
schedule_global_pool = _schedule()
schedule_lrn = _schedule()
schedule_l2_normalize = _schedule()
schedule_sort = _schedule()
schedule_argsort = _schedule()
schedule_topk = _schedule()
schedule_scan = _schedule()
schedule_multibox_prior = _schedule()


def _for_target(_target: object) -> Callable[..., Schedule]:
    return _schedule()
