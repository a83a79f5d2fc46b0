"""Arrays in a GPU's memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule import _core
from ferrule._arguments import as_text
from ferrule._arrays import for_dlpack, from_numbers
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule._values import Object

# DLPack's numbers for the types of device, and for CUDA's default stream.
_CPU, _CUDA, _VULKAN = 1, 2, 7
_DEFAULT_STREAM = 1


class DeviceArray(Object):
    """A dense array on a GPU: `DeviceArray(x, "cuda")` copies one there.

    A model for that device takes it without a copy, and fills one that is given in `out`. On CUDA,
    other libraries can share its memory through DLPack.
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
        return _core.to_host(self._handle)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InvalidValueError("an array on a device cannot be seen from the host without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA if self._device == "cuda" else _VULKAN, 0

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """The elements are ready for any stream, since a run returns only when it has finished."""
        if dl_device == (_CPU, 0) and copy is not False:
            return self.numpy().__dlpack__()
        if self._device != "cuda" or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"{self!r} cannot share its memory with that library; numpy() copies it")
        shared = DeviceArray(self, self._device) if copy else self
        return _core.to_cuda_capsule(shared._handle)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"<ferrule.DeviceArray {self._dtype}{list(self._shape)} on {self._device}>"


def device_name(device: str) -> str:
    """The name of the GPU that "cuda" or "vulkan" stands for. The error says what is missing if none does."""
    return _core.device_name(as_text(device, "device"))


def as_device_array(value: Any, is_filled: bool = False) -> DeviceArray | None:
    """Shares the memory of an array on a GPU, if it is dense and aligned. None for anything else."""
    if isinstance(value, DeviceArray):
        return value
    if isinstance(value, type) or not hasattr(value, "__dlpack_device__"):
        return None
    try:
        kind, number = value.__dlpack_device__()
    except ValueError:  # PyTorch's answer for a device that DLPack has no number for.
        return None
    if kind != _CUDA:
        return None
    if number != 0:
        raise InvalidValueError(f"an array is on CUDA device {number}, and Ferrule uses device 0")
    # Its library makes the default stream wait for the one on which it is working.
    capsule = for_dlpack(value, is_filled).__dlpack__(stream=_DEFAULT_STREAM)
    array: DeviceArray = _core.from_cuda_capsule(capsule, is_filled)
    return array


def wrap(handle: _core.Value, device: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> DeviceArray:
    array = object.__new__(DeviceArray)
    array._handle, array._device, array._dtype, array._shape = handle, device, dtype, shape
    return array


def fill(destinations: list[Any], results: list[Any], names: list[str]) -> None:
    """A destination takes over its result's memory, unless another library shares its own."""
    for given, result, name in zip(destinations, results, names, strict=True):
        if not isinstance(given, DeviceArray) or not isinstance(result, DeviceArray):
            raise InvalidTypeError(f"the array for output {name!r} must be on the device, as another one is")
        if (given.device, given.dtype, given.shape) != (result.device, result.dtype, result.shape):
            error = InvalidValueError if given.dtype == result.dtype else InvalidTypeError
            raise error(f"output {name!r} is {result!r}, but the array given for it is {given!r}")
    for given, result in zip(destinations, results, strict=True):
        given._handle = _core.fill_with(given._handle, result._handle)
