"""The importers."""

import sys

from ferrule.tvm import _namespaces
from ferrule.tvm._frontends import from_tensorflow
from ferrule.tvm._onnx import from_onnx

# Other names that TVM has had for modules.
tensorflow = tensorflow2 = onnx = sys.modules[__name__]

__all__ = ["from_onnx", "from_tensorflow"]

_namespaces.refuse_other_names(__name__)
