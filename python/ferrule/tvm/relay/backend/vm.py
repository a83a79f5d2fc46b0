"""Compiling for the virtual machine."""

from ferrule.tvm import _namespaces
from ferrule.tvm._arrays import NDArray as Tensor
from ferrule.tvm._containers import String
from ferrule.tvm._executors import Executable, VirtualMachine, VMCompiler, compile
from ferrule.tvm._values import ADT, ShapeTuple, tuple_object
from ferrule.tvm._values import ADT as Datatype

# ruff: noqa: N811 - These are TVM's names.

__all__ = [
    "ADT",
    "Datatype",
    "Executable",
    "ShapeTuple",
    "String",
    "Tensor",
    "VMCompiler",
    "VirtualMachine",
    "compile",
    "tuple_object",
]

_namespaces.refuse_other_names(__name__)
