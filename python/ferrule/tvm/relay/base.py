"""Places in a source."""

from ferrule.tvm import _namespaces
from ferrule.tvm._base import SourceName, Span

__all__ = ["SourceName", "Span"]

_namespaces.refuse_other_names(__name__)
