"""The importer for TensorFlow Lite."""

from ferrule.tvm import _namespaces
from ferrule.tvm._frontends import relax_from_tflite as from_tflite

__all__ = ["from_tflite"]

_namespaces.refuse_other_names(__name__)
