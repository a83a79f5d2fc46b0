"""The importers."""

import sys

from ferrule.tvm import _namespaces
from ferrule.tvm._frontends import from_keras, from_tensorflow, from_tflite
from ferrule.tvm._onnx import from_onnx
from ferrule.tvm._pytorch import from_pytorch

# Other names that TVM has had for modules.
tensorflow = tensorflow2 = onnx = keras = tflite = pytorch = sys.modules[__name__]

__all__ = ["from_keras", "from_onnx", "from_pytorch", "from_tensorflow", "from_tflite"]

_namespaces.refuse_other_names(__name__)
