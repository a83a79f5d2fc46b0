"""The importer for ONNX."""

from ferrule.tvm import _namespaces
from ferrule.tvm._onnx import relax_from_onnx as from_onnx

__all__ = ["from_onnx"]

_namespaces.refuse_other_names(__name__)
