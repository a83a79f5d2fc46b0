"""Arrays in a GPU's memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule import _core
from ferrule._arguments import as_text
from ferrule._arrays import from_numbers
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule._values import Object


class DeviceArray(Object):
    """A dense array on a GPU: `DeviceArray(x, "cuda")` copies one there.

    A model for that device takes it without a copy, and fills one that is given in `out`.
    """

    _device: str
    _dtype: np.dtype[Any]
    _shape: tuple[int, ...]

    def __init__(self, array: Any, device: str) -> None:
        if not hasattr(array, "__array__") and not hasattr(array, "__dlpack__"):
            array = from_numbers(array, None, "the array")
        vars(self).update(vars(_core.to_device(array, as_text(device, "device"))))

    @property
    def device(self) -> str:
        return self._device

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        return _core.to_host(self._handle, self._device)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InvalidValueError("an array on a device cannot be seen from the host without a copy")
        return np.asarray(self.numpy(), dtype)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"<ferrule.DeviceArray {self._dtype}{list(self._shape)} on {self._device}>"


def device_name(device: str) -> str:
    """The name of the GPU that "cuda" or "vulkan" stands for. The error says what is missing if none does."""
    return _core.device_name(as_text(device, "device"))


def wrap(handle: _core.Value, device: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> DeviceArray:
    array = object.__new__(DeviceArray)
    array._handle, array._device, array._dtype, array._shape = handle, device, dtype, shape
    return array


def fill(destinations: list[Any], results: list[Any], names: list[str]) -> None:
    """The destinations take over the results' memory, and their own goes back to the pool."""
    for given, result, name in zip(destinations, results, names, strict=True):
        if not isinstance(given, DeviceArray) or not isinstance(result, DeviceArray):
            raise InvalidTypeError(f"the array for output {name!r} must be on the device, as another one is")
        if (given.device, given.dtype, given.shape) != (result.device, result.dtype, result.shape):
            error = InvalidValueError if given.dtype == result.dtype else InvalidTypeError
            raise error(f"output {name!r} is {result!r}, but the array given for it is {given!r}")
    for given, result in zip(destinations, results, strict=True):
        given._handle = result._handle
