"""Hybrid scripts."""

from ferrule.tvm import _namespaces
from ferrule.tvm._hybrid import script

__all__ = ["script"]

_namespaces.refuse_other_names(__name__)
