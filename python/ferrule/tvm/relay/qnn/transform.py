"""The passes that lower `qnn`, which is work that every build does."""

from ferrule.tvm import _namespaces
from ferrule.tvm._transforms import CanonicalizeOps, Legalize

__all__ = ["CanonicalizeOps", "Legalize"]

_namespaces.refuse_other_names(__name__)
