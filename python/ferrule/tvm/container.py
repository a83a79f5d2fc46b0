"""Arrays, maps and ranges."""

from ferrule.tvm import _namespaces
from ferrule.tvm._axes import Range
from ferrule.tvm._containers import Array, Map

__all__ = ["Array", "Map", "Range"]

_namespaces.refuse_other_names(__name__)
