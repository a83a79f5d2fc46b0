"""TVMScript for modules, by custom `I`."""

from ferrule.tvm import _namespaces
from ferrule.tvm._relax.script import _ir_module as ir_module

__all__ = ["ir_module"]

_namespaces.refuse_other_names(__name__)
