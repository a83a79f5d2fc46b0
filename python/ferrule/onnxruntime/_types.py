"""ONNX's types, as ONNX Runtime spells them."""

from typing import Any

import numpy as np

from ferrule._arrays import named_dtype
from ferrule._onnx_outline import Declared

# By their numbers in onnx.proto.
_ELEMENTS = (
    *(
        "undefined",
        "float",
        "uint8",
        "int8",
        "uint16",
        "int16",
        "int32",
        "int64",
        "string",
        "bool",
        "float16",
    ),
    *("double", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8e4m3fn", "float8e4m3fnuz"),
    *("float8e5m2", "float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0", "uint2", "int2"),
)
_IN_NUMPY = {"float": "float32", "double": "float64", "string": "object", "float4e2m1": "float4_e2m1fn"} | {
    name: name.replace("8e", "8_e").replace("m0", "m0fnu") for name in _ELEMENTS if name.startswith("float8")
}


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """From a number in onnx.proto, or from anything that numpy takes."""
    if not isinstance(element_type, int):
        dtype: np.dtype[Any] = np.dtype(element_type)
        return dtype
    return named_dtype(_IN_NUMPY.get(_ELEMENTS[element_type], _ELEMENTS[element_type]))


def number_of(dtype: np.dtype[Any] | None) -> int:
    names = [_IN_NUMPY.get(name, name) for name in _ELEMENTS]
    name = "undefined" if dtype is None else "object" if dtype.kind in "SU" else dtype.name
    return names.index(name) if name in names else 0


def tensor_type(number: int) -> str:
    return f"tensor({_ELEMENTS[number if number < len(_ELEMENTS) else 0]})"


class NodeArg:
    """An input or an output. A dimension is a size, a name or None."""

    def __init__(self, port: Declared) -> None:
        self.name, self.type = port.name, tensor_type(port.element_type)
        self.shape = [] if port.is_sequence or port.shape is None else list(port.shape)
        if port.key_type:
            self.type = f"map({_ELEMENTS[port.key_type]},{self.type})"
        if port.is_sequence:
            self.type = f"seq({self.type})"
        if port.is_optional:
            self.type = f"optional({self.type})"

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"
