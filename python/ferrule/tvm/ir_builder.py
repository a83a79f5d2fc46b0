"""Loops that are written by calls, for `te.extern`."""

from ferrule.tvm import _namespaces
from ferrule.tvm._tir.builder import BufferVar, IRBuilder, create

__all__ = ["BufferVar", "IRBuilder", "create"]

_namespaces.refuse_other_names(__name__)
