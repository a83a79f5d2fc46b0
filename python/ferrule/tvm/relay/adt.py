"""Data types and patterns."""

from ferrule.tvm import _namespaces
from ferrule.tvm._expressions import Constructor, TypeData
from ferrule.tvm._patterns import (
    Clause,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
)

__all__ = [
    "Clause",
    "Constructor",
    "Match",
    "Pattern",
    "PatternConstructor",
    "PatternTuple",
    "PatternVar",
    "PatternWildcard",
    "TypeData",
]

_namespaces.refuse_other_names(__name__)
