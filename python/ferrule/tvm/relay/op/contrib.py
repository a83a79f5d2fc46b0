"""Operators under their older names."""

from ferrule.tvm import _namespaces
from ferrule.tvm._ops.shapes import ndarray_size
from ferrule.tvm._ops.windows import adaptive_avg_pool2d, adaptive_max_pool2d

__all__ = ["adaptive_avg_pool2d", "adaptive_max_pool2d", "ndarray_size"]

_namespaces.refuse_other_names(__name__)
