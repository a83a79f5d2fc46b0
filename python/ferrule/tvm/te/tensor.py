"""Tensors and their operations."""

from ferrule.tvm import _namespaces
from ferrule.tvm._axes import reduce_axis, thread_axis
from ferrule.tvm._tensors import (
    ComputeOp,
    Operation,
    PlaceholderOp,
    Tensor,
    TensorSlice,
    compute,
    placeholder,
    tag_scope,
)

__all__ = [
    "ComputeOp",
    "Operation",
    "PlaceholderOp",
    "Tensor",
    "TensorSlice",
    "compute",
    "placeholder",
    "reduce_axis",
    "tag_scope",
    "thread_axis",
]

_namespaces.refuse_other_names(__name__)
