"""Simplifying and comparing scalars, as before 0.7."""

from ferrule.tvm import _namespaces
from ferrule.tvm._intrinsics import simplify as CanonicalSimplify
from ferrule.tvm._intrinsics import simplify as Simplify
from ferrule.tvm._json import structural_equal as Equal

# ruff: noqa: N812 - These are TVM's names.

__all__ = ["CanonicalSimplify", "Equal", "Simplify"]

_namespaces.refuse_other_names(__name__)
