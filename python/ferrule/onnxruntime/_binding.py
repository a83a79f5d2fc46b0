"""Values that are bound to a session's inputs and outputs before it runs. They are all on the host."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.onnxruntime import _errors
from ferrule.onnxruntime._types import dtype_of, number_of, tensor_type


def _require_host(device_type: str) -> None:
    if device_type != "cpu":
        raise _errors.NotImplemented(f"values cannot be bound on {device_type!r}; see ferrule.DeviceArray")


class OrtValue:
    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Any, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        _require_host(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.zeros(shape, dtype_of(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Any:
        return self._value

    def update_inplace(self, data: Any) -> None:
        np.copyto(self._value, np.reshape(unwrapped(data), self._value.shape), "no")

    def data_ptr(self) -> int:
        return int(self._value.ctypes.data)

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self._value.shape)

    def element_type(self) -> int:
        return number_of(self._value.dtype)

    def data_type(self) -> str:
        return tensor_type(self.element_type())

    def tensor_size_in_bytes(self) -> int:
        return int(self._value.nbytes)

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._value, dtype, copy=copy)


def unwrapped(value: Any) -> Any:
    return value.numpy() if isinstance(value, OrtValue) else value


def _at_address(address: int | None, element_type: Any, shape: Sequence[int] | None) -> OrtValue:
    if element_type is None or shape is None:
        raise ValueError("a buffer needs its element_type and its shape")
    dtype = dtype_of(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size and not address:
        raise ValueError("a buffer's address is null")
    memory = memoryview((ctypes.c_char * size).from_address(address)) if address else None
    return OrtValue(np.ndarray(shape, dtype, memory))


class IOBinding:
    def __init__(self, session: object) -> None:
        self.inputs: dict[str, Any] = {}
        self.destinations: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self.inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _require_host(device_type)
        self.inputs[name] = _at_address(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.destinations[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_host(device_type)
        self.destinations[name] = None if buffer_ptr is None else _at_address(buffer_ptr, element_type, shape)

    def deliver(self, results: Sequence[Any]) -> None:
        """Takes one for each destination."""
        self._results = []
        for (name, bound), result in zip(self.destinations.items(), results, strict=True):
            if bound is not None:
                if (bound.numpy().shape, bound.numpy().dtype) != (result.shape, result.dtype):
                    raise _errors.InvalidArgument(
                        f"output {name!r} is {result.dtype}{list(result.shape)}, "
                        f"but is bound to {bound.numpy().dtype}{bound.shape()}"
                    )
                bound.update_inplace(result)
            self._results.append(bound or OrtValue(result))

    def get_outputs(self) -> list[OrtValue]:
        if self._results is None:
            return [bound or OrtValue(None) for bound in self.destinations.values()]
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [np.array(value) if value.is_tensor() else value.numpy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self.inputs = {}

    def clear_binding_outputs(self) -> None:
        self.destinations, self._results = {}, None

    def synchronize_inputs(self) -> None:
        """A run has always ended when it returns."""

    synchronize_outputs = synchronize_inputs
