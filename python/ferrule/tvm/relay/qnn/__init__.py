"""Operators on quantised numbers."""

import sys

from ferrule.tvm import _namespaces
from ferrule.tvm._ops.quantized import (
    add,
    batch_matmul,
    concatenate,
    conv2d,
    dense,
    dequantize,
    mul,
    quantize,
    requantize,
    subtract,
)
from ferrule.tvm.relay.qnn import transform as transform

# Other names that TVM has had for modules.
op = sys.modules[__name__]

__all__ = [
    "add",
    "batch_matmul",
    "concatenate",
    "conv2d",
    "dense",
    "dequantize",
    "mul",
    "quantize",
    "requantize",
    "subtract",
]

_namespaces.refuse_other_names(__name__)
