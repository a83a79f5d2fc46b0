"""Resizing."""

from ferrule.tvm import _namespaces
from ferrule.tvm._relax.nn import _resize2d as resize2d

__all__ = ["resize2d"]

_namespaces.refuse_other_names(__name__)
