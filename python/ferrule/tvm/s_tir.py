"""Of what TVM 0.26 has for scheduling TensorIR, only dlight."""

from ferrule.tvm import _namespaces
from ferrule.tvm import dlight as dlight

__all__: list[str] = []

_namespaces.refuse_other_names(__name__)
