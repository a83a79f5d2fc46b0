"""Arrays and their devices."""

from ferrule.tvm import _namespaces
from ferrule.tvm._arrays import NDArray, array, empty, from_dlpack
from ferrule.tvm._devices import Device, cpu, cuda, device, ext_dev, gpu, metal, opencl, rocm, vulkan
from ferrule.tvm._devices import Device as TVMContext
from ferrule.tvm._devices import device as context
from ferrule.tvm._devices import opencl as cl

__all__ = [
    "Device",
    "NDArray",
    "TVMContext",
    "array",
    "cl",
    "context",
    "cpu",
    "cuda",
    "device",
    "empty",
    "ext_dev",
    "from_dlpack",
    "gpu",
    "metal",
    "opencl",
    "rocm",
    "vulkan",
]

_namespaces.refuse_other_names(__name__)
