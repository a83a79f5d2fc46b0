"""The importers."""

from ferrule.tvm import _namespaces
from ferrule.tvm._onnx import detach_params
from ferrule.tvm.relax.frontend import nn as nn
from ferrule.tvm.relax.frontend import onnx as onnx
from ferrule.tvm.relax.frontend import tflite as tflite
from ferrule.tvm.relax.frontend import torch as torch

__all__ = ["detach_params"]

_namespaces.refuse_other_names(__name__)
