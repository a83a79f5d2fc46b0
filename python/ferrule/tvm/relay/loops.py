"""Loops."""

from ferrule.tvm import _namespaces
from ferrule.tvm._relay.scopes import while_loop

__all__ = ["while_loop"]

_namespaces.refuse_other_names(__name__)
