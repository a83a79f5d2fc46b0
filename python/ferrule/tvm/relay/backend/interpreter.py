"""The interpreter and its values."""

from ferrule.tvm import _namespaces
from ferrule.tvm._arrays import NDArray as TensorValue
from ferrule.tvm._base import Node as Value
from ferrule.tvm._executors import Executor
from ferrule.tvm._executors import Executor as Interpreter
from ferrule.tvm._values import Closure, ConstructorValue, RefValue, TupleValue

__all__ = [
    "Closure",
    "ConstructorValue",
    "Executor",
    "Interpreter",
    "RefValue",
    "TensorValue",
    "TupleValue",
    "Value",
]

_namespaces.refuse_other_names(__name__)
