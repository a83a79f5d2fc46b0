"""Arrays, on the host or on a GPU."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, Self, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from numpy.typing import NDArray as HostArray

from ferrule import DeviceArray
from ferrule._arrays import named_dtype
from ferrule._devices import fill
from ferrule._errors import FormatError, InvalidTypeError, InvalidValueError
from ferrule.tvm._base import DataType, Node
from ferrule.tvm._devices import Device

Params: TypeAlias = Mapping[str, ArrayLike]


class NDArray(Node):
    """It shares the memory of the array that it is made from."""

    def __init__(self, data: ArrayLike) -> None:
        if isinstance(data, NDArray):
            data = data._array
        self._array: HostArray[Any] | DeviceArray = (
            data if isinstance(data, DeviceArray) else np.asarray(data, order="C")
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._array.shape)

    @property
    def dtype(self) -> DataType:
        return DataType(self._array.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def device(self) -> Device:
        return Device(self._array.device if isinstance(self._array, DeviceArray) else "cpu")

    ctx = context = device

    @property
    def data(self) -> Self:
        """The oldest interpreter wraps each array in a value, which is the array itself here."""
        return self

    def numpy(self) -> HostArray[Any]:
        return np.array(self)

    asnumpy = numpy

    def copyfrom(self, source_array: ArrayLike) -> Self:
        """It writes in place, so every handle to the array sees the new values."""
        source = converted(source_array, self._array.dtype)
        if source.shape != self.shape:
            raise InvalidValueError(f"an array of shape {source.shape} cannot fill one of shape {self.shape}")
        if isinstance(self._array, DeviceArray):
            fill([self._array], [DeviceArray(source, self._array.device)], ["array"])
        else:
            self._array[...] = source
        return self

    def copyto(self, target: "NDArray | Device", mem_scope: str | None = None) -> "NDArray":
        return target.copyfrom(self) if isinstance(target, NDArray) else array(self, target)

    def __setitem__(self, index: slice, value: ArrayLike) -> None:
        if index != slice(None):
            raise InvalidValueError("only the whole of an array can be set, with [:]")
        self.copyfrom(value)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray[Any]:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> object:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __repr__(self) -> str:
        return f"<tvm.nd.NDArray shape={self.shape}, {self.device}>\n{self.numpy()!r}"


def converted(value: ArrayLike, dtype: np.dtype[Any]) -> HostArray[Any] | DeviceArray:
    """As an array of that dtype, which may be the same memory. TVM passes bfloat16's bits as uint16."""
    given = value._array if isinstance(value, NDArray) else value
    if given is None:
        raise InvalidTypeError("expected an array, but got None")
    if isinstance(given, DeviceArray) and given.dtype == dtype:
        return given
    if dtype.name == "bfloat16" and getattr(given, "dtype", None) == np.uint16:
        return np.asarray(given).view(dtype)
    return np.asarray(given, dtype)


def array(
    arr: ArrayLike, device: Device | None = None, mem_scope: str | None = None, *, ctx: Device | None = None
) -> NDArray:
    place = device or ctx or Device("cpu")
    if place.device_name == "cpu":
        return NDArray(np.array(arr, order="C"))
    return NDArray(DeviceArray(np.asarray(arr), place.type))


def empty(
    shape: SupportsIndex | Sequence[SupportsIndex],
    dtype: DTypeLike = "float32",
    device: Device | None = None,
    mem_scope: str | None = None,
    *,
    ctx: Device | None = None,
) -> NDArray:
    return array(np.zeros(shape, DataType(dtype).dtype), device or ctx)


def from_dlpack(dltensor: Any) -> NDArray:
    """It shares the memory."""
    if isinstance(dltensor, NDArray):
        return dltensor
    shared = dltensor if isinstance(dltensor, np.ndarray) else np.from_dlpack(dltensor)
    if not shared.flags.c_contiguous:
        raise InvalidValueError("only a contiguous array can be shared")
    return NDArray(shared)


def fits(shape: Sequence[int], declared: Sequence[int | str] | None) -> bool:
    """A size that is declared by a name may be anything."""
    return declared is None or (
        len(shape) == len(declared)
        and all(size == own or isinstance(own, str) for size, own in zip(shape, declared, strict=True))
    )


def borrowed(
    value: ArrayLike, dtype: DTypeLike | None, shape: Sequence[int | str] | None, role: str
) -> NDArray:
    """The same memory, which must already have that dtype and shape."""
    shared = from_dlpack(value)
    if (dtype is not None and shared.dtype != DataType(dtype)) or not fits(shared.shape, shape):
        raise InvalidValueError(
            f"{role} is {dtype}{list(shape or ())}, and so cannot share an array of "
            f"{shared.dtype}{list(shared.shape)}"
        )
    return shared


def save_param_dict(params: Params) -> bytearray:
    """The bytes of an `.npz` file."""
    file = io.BytesIO()
    np.savez(file, *map(np.asarray, params.values()), names=np.array(list(params), str))
    return bytearray(file.getvalue())


def load_param_dict(param_bytes: bytes | bytearray) -> dict[str, NDArray]:
    if not param_bytes.startswith(b"PK"):
        raise FormatError("these parameters were not saved by Ferrule, which cannot read TVM's own files")
    with np.load(io.BytesIO(param_bytes)) as file:
        arrays = {str(name): file[f"arr_{i}"] for i, name in enumerate(file["names"])}
    # The file has no name for bfloat16, and so holds it as pairs of bytes.
    return {
        name: NDArray(x.view(named_dtype("bfloat16")) if x.dtype == "V2" else x) for name, x in arrays.items()
    }
