"""Running what `relay.build` gives."""

from ferrule.tvm import _namespaces
from ferrule.tvm._graph_executor import GraphModule, create

__all__ = ["GraphModule", "create"]

_namespaces.refuse_other_names(__name__)
