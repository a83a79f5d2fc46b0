"""Joining saved kernels."""

from ferrule.tvm import _namespaces
from ferrule.tvm._kernels import create_shared

__all__ = ["create_shared"]

_namespaces.refuse_other_names(__name__)
