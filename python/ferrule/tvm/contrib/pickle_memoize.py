"""A decorator for tests' reference data."""

from ferrule.tvm import _namespaces
from ferrule.tvm._utilities import memoize

__all__ = ["memoize"]

_namespaces.refuse_other_names(__name__)
