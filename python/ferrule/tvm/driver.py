"""Lowering and building schedules."""

import sys

from ferrule.tvm import _namespaces
from ferrule.tvm._kernels import build, lower

# Other names that TVM has had for modules.
build_module = sys.modules[__name__]

__all__ = ["build", "lower"]

_namespaces.refuse_other_names(__name__)
