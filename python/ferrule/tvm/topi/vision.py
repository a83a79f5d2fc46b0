"""Operators for detection."""

import sys

from ferrule.tvm import _namespaces
from ferrule.tvm._topi.math import _multibox_prior as multibox_prior

# Other names that TVM has had for modules.
ssd = sys.modules[__name__]

__all__ = ["multibox_prior"]

_namespaces.refuse_other_names(__name__)
