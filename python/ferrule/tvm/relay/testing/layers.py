"""Layers that declare their own weights."""

from ferrule.tvm import _namespaces
from ferrule.tvm._relay.networks import batch_norm_infer, conv2d, dense_add_bias

__all__ = ["batch_norm_infer", "conv2d", "dense_add_bias"]

_namespaces.refuse_other_names(__name__)
