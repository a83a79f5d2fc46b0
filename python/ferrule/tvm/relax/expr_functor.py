"""Walking and rewriting Relax."""

from ferrule.tvm import _namespaces
from ferrule.tvm._relax.functors import PyExprMutator, PyExprVisitor
from ferrule.tvm._relax.functors import checked as mutator
from ferrule.tvm._relax.functors import checked as visitor

__all__ = ["PyExprMutator", "PyExprVisitor", "mutator", "visitor"]

_namespaces.refuse_other_names(__name__)
