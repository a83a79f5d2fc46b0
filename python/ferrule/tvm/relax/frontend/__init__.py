"""The importers."""

from ferrule.tvm import _namespaces
from ferrule.tvm._onnx import detach_params
from ferrule.tvm.relax.frontend import onnx as onnx

__all__ = ["detach_params"]

_namespaces.refuse_other_names(__name__)
