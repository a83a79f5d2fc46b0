"""Arrays, devices and compiled modules."""

import sys

from ferrule.tvm import _namespaces
from ferrule.tvm._arrays import NDArray, empty, from_dlpack, load_param_dict, save_param_dict
from ferrule.tvm._arrays import NDArray as Tensor
from ferrule.tvm._arrays import array as tensor
from ferrule.tvm._base import DataType, Node
from ferrule.tvm._containers import String, convert
from ferrule.tvm._devices import Device, cpu, cuda, device, ext_dev, gpu, metal, opencl, rocm, vulkan
from ferrule.tvm._devices import Device as TVMContext
from ferrule.tvm._devices import device as context
from ferrule.tvm._devices import opencl as cl
from ferrule.tvm._executors import Executable
from ferrule.tvm._functions import Object, PackedFunc
from ferrule.tvm._libraries import BenchmarkResult, Module
from ferrule.tvm._loading import load_module
from ferrule.tvm._loading import load_module as load
from ferrule.tvm._scalars import const
from ferrule.tvm._targets import enabled
from ferrule.tvm._values import ShapeTuple
from ferrule.tvm.runtime import container as container
from ferrule.tvm.runtime import ndarray as ndarray
from ferrule.tvm.runtime import vm as vm

# Other names that TVM has had for modules.
module = sys.modules[__name__]

__all__ = [
    "BenchmarkResult",
    "DataType",
    "Device",
    "Executable",
    "Module",
    "NDArray",
    "Node",
    "Object",
    "PackedFunc",
    "ShapeTuple",
    "String",
    "TVMContext",
    "Tensor",
    "cl",
    "const",
    "context",
    "convert",
    "cpu",
    "cuda",
    "device",
    "empty",
    "enabled",
    "ext_dev",
    "from_dlpack",
    "gpu",
    "load",
    "load_module",
    "load_param_dict",
    "metal",
    "opencl",
    "rocm",
    "save_param_dict",
    "tensor",
    "vulkan",
]

_namespaces.refuse_other_names(__name__)
