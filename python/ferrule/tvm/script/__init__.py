"""TVMScript."""

from ferrule.tvm import _namespaces
from ferrule.tvm._relax.script import _ir_module as ir_module
from ferrule.tvm.script import ir as ir
from ferrule.tvm.script import relax as relax
from ferrule.tvm.script import tir as tir

# Other names that TVM has had for modules.
tirx = tir

__all__ = ["ir_module"]

_namespaces.refuse_other_names(__name__)
