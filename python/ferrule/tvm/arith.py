"""Simplifying and proving."""

from ferrule.tvm import _namespaces
from ferrule.tvm._intrinsics import Analyzer

__all__ = ["Analyzer"]

_namespaces.refuse_other_names(__name__)
