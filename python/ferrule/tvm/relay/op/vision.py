"""Operators for detection."""

from ferrule.tvm import _namespaces
from ferrule.tvm._ops.layers import _multibox_prior as multibox_prior

__all__ = ["multibox_prior"]

_namespaces.refuse_other_names(__name__)
