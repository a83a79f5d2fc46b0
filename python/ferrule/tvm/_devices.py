"""Devices."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import ferrule
from ferrule._arguments import as_list
from ferrule._errors import InvalidValueError, UnsupportedError
from ferrule.tvm._base import Node

# DLPack's numbers.
_TYPES = {
    "cpu": 1,
    "cuda": 2,
    "opencl": 4,
    "aocl": 5,
    "sdaccel": 6,
    "vulkan": 7,
    "metal": 8,
    "vpi": 9,
    "rocm": 10,
}
_TYPES |= {"opengl": 11, "ext_dev": 12, "webgpu": 15, "hexagon": 16}
_KINDS = {"llvm": "cpu", "c": "cpu", "stackvm": "cpu", "gpu": "cuda", "nvptx": "cuda", "cl": "opencl"}
_KINDS |= {"aocl_sw_emu": "aocl"}
_OFFERED = ("cpu", "cuda", "vulkan")


class Device(Node):
    def __init__(self, device_type: str | int, device_id: int = 0) -> None:
        name = next((kind for kind, number in _TYPES.items() if number == device_type), str(device_type))
        name, _, index = name.split()[0].partition(":")
        self.type = _KINDS.get(name, name)
        if self.type not in _TYPES:
            raise InvalidValueError(f"there is no device {name!r}; Ferrule has {', '.join(_OFFERED)}")
        self.device_type = _TYPES[self.type]
        self.device_id = self.index = int(index or device_id)

    @property
    def exist(self) -> bool:
        try:
            return bool(self.device_name)
        except ferrule.Error:
            return False

    @property
    def device_name(self) -> str:
        if self.type not in _OFFERED or (self.type != "cpu" and self.device_id != 0):
            raise UnsupportedError(f"Ferrule cannot use {self}; it has cpu, cuda(0) and vulkan(0)")
        return "cpu" if self.type == "cpu" else ferrule.device_name(self.type)

    def dlpack_device_type(self) -> int:
        return self.device_type

    def sync(self) -> None:
        """Every call has finished by the time that it returns."""

    def _identity(self) -> object:
        return self.type, self.device_id

    def __repr__(self) -> str:
        return f"{self.type}({self.device_id})"


DeviceLike: TypeAlias = Device | str | int
Devices: TypeAlias = DeviceLike | Sequence[DeviceLike]


def device(dev_type: DeviceLike, dev_id: int = 0) -> Device:
    return dev_type if isinstance(dev_type, Device) else Device(dev_type, dev_id)


def _device_of(kind: str) -> Callable[..., Device]:
    return lambda dev_id=0: Device(kind, dev_id)


cpu, gpu, cuda, vulkan = _device_of("cpu"), _device_of("cuda"), _device_of("cuda"), _device_of("vulkan")
opencl, metal, rocm, ext_dev = (
    _device_of("opencl"),
    _device_of("metal"),
    _device_of("rocm"),
    _device_of("ext_dev"),
)


def check_devices(devices: Devices | None, wanted: str) -> None:
    """That they are the one that the code is for, with at most the host beside it. None stands for that."""
    given = [] if devices is None else [device(one) for one in as_list(devices)]
    usable = [one for one in given if one.type == "cpu" or one == Device(wanted)]
    if given and (usable != given or all(one.type != wanted for one in given)):
        raise InvalidValueError(
            f"the code is compiled for {Device(wanted)}, and cannot run on {', '.join(map(str, given))}"
        )
