"""The oldest kind of module."""

from ferrule.tvm import _namespaces
from ferrule.tvm._module import Module

__all__ = ["Module"]

_namespaces.refuse_other_names(__name__)
