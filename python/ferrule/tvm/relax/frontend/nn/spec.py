"""What the arguments of a method are."""

from ferrule.tvm import _namespaces
from ferrule.tvm._nn.export import IntSpec as Int
from ferrule.tvm._nn.export import ModuleSpec
from ferrule.tvm._nn.export import TensorSpec as Tensor

__all__ = ["Int", "ModuleSpec", "Tensor"]

_namespaces.refuse_other_names(__name__)
