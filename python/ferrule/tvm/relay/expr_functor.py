"""Walking and rewriting expressions."""

from ferrule.tvm import _namespaces
from ferrule.tvm._relay.functors import ExprFunctor, ExprMutator, ExprVisitor

__all__ = ["ExprFunctor", "ExprMutator", "ExprVisitor"]

_namespaces.refuse_other_names(__name__)
