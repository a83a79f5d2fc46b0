"""Temporary folders."""

from ferrule.tvm import _namespaces
from ferrule.tvm._utilities import tempdir

__all__ = ["tempdir"]

_namespaces.refuse_other_names(__name__)
