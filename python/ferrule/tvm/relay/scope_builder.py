"""Writing bindings and branches in order."""

from ferrule.tvm import _namespaces
from ferrule.tvm._relay.scopes import ScopeBuilder

__all__ = ["ScopeBuilder"]

_namespaces.refuse_other_names(__name__)
