"""The containers and functions of `tvm_ffi`."""

from ferrule.tvm import _namespaces
from ferrule.tvm._arrays import NDArray as Tensor
from ferrule.tvm._arrays import from_dlpack
from ferrule.tvm._containers import Array, Map, convert
from ferrule.tvm._devices import Device, device
from ferrule.tvm._functions import Object, get_global_func
from ferrule.tvm._functions import PackedFunc as Function
from ferrule.tvm._functions import register_func as register_global_func
from ferrule.tvm._json import structural_equal, structural_hash
from ferrule.tvm._libraries import Module
from ferrule.tvm._loading import load_module
from ferrule.tvm._values import ShapeTuple as Shape

__all__ = [
    "Array",
    "Device",
    "Function",
    "Map",
    "Module",
    "Object",
    "Shape",
    "Tensor",
    "convert",
    "device",
    "from_dlpack",
    "get_global_func",
    "load_module",
    "register_global_func",
    "structural_equal",
    "structural_hash",
]

_namespaces.refuse_other_names(__name__)
