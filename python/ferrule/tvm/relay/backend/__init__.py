"""The interpreter and the virtual machine."""

from ferrule.tvm import _namespaces
from ferrule.tvm import runtime as _runtime
from ferrule.tvm.relay.backend import interpreter as interpreter
from ferrule.tvm.relay.backend import vm as vm

# Other names that TVM has had for modules.
vmobj = _runtime.container

__all__: list[str] = []

_namespaces.refuse_other_names(__name__)
