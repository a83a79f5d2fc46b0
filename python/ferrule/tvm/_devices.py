"""Devices and targets."""

import json
from typing import Any, ClassVar, Self

import ferrule
from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError, InvalidValueError, UnsupportedError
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
# The oldest of Ferrule's classes of CPU that has all of each one's vector instructions.
_CLASSES = {
    "x86-64-v2": "x86-64-v2 nehalem westmere sandybridge ivybridge corei7",
    "x86-64-v3": "x86-64-v3 core-avx2 haswell broadwell skylake alderlake znver1 znver2 znver3",
    "x86-64-v4": "x86-64-v4 skylake-avx512 cascadelake cooperlake icelake-server sapphirerapids znver4",
}


class Device(Node):
    def __init__(self, device_type: Any, device_id: int = 0) -> None:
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


def device(dev_type: Any, dev_id: int = 0) -> Device:
    return dev_type if isinstance(dev_type, Device) else Device(dev_type, dev_id)


def _device_of(kind: str) -> Any:
    return lambda dev_id=0: Device(kind, dev_id)


cpu, gpu, cuda, vulkan = _device_of("cpu"), _device_of("cuda"), _device_of("cuda"), _device_of("vulkan")
opencl, metal, rocm, ext_dev = (
    _device_of("opencl"),
    _device_of("metal"),
    _device_of("rocm"),
    _device_of("ext_dev"),
)


def enabled(target: Any) -> bool:
    """Whether code for it can be compiled and run here."""
    name = str(target).split()[0]
    return _KINDS.get(name, name) in _OFFERED and Device(name).exist


class TargetKind(Node):
    def __init__(self, name: str) -> None:
        self.name = name


class Target(Node):
    _entered: ClassVar[list["Target"]] = []

    def __init__(self, target: Any, host: Any = None) -> None:
        if isinstance(target, str) and target.lstrip().startswith("{"):
            target = json.loads(target)
        if isinstance(target, dict):
            options = (f"-{key}={value}" for key, value in target.items() if key not in ("kind", "host"))
            target = " ".join([target["kind"], *options])
        if not isinstance(target, str | Target) or not str(target).split():
            raise InvalidTypeError(f"a target is a name such as 'llvm', not this {type_name(target)}")
        self._text = str(target)
        name, *self.options = self._text.split()
        self.kind = TargetKind("cuda" if name.startswith("nvidia/") else name)
        self.target_name, self.host = self.kind.name, None if host is None else Target(host)
        self.attrs = {key.lstrip("-"): value for key, _, value in (x.partition("=") for x in self.options)}
        self.mcpu, self.model = self.attrs.get("mcpu", ""), self.attrs.get("model", "unknown")
        self.keys = ["cpu"] if _KINDS.get(name) == "cpu" else [self.kind.name, "gpu"]
        self.max_num_threads = int(self.attrs.get("max_num_threads", 256))
        self.thread_warp_size = 32 if self.kind.name == "cuda" else 1

    @staticmethod
    def current(allow_none: bool = True) -> "Target | None":
        if not Target._entered and not allow_none:
            raise InvalidValueError("no target has been entered with `with`")
        return Target._entered[-1] if Target._entered else None

    @staticmethod
    def from_device(device: Any) -> "Target":
        kind = Device(str(getattr(device, "type", device))).type
        return Target("llvm" if kind == "cpu" else kind)

    def with_host(self, host: Any = None) -> "Target":
        return Target(self, host)

    def __enter__(self) -> Self:
        self._entered.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.pop()

    def __repr__(self) -> str:
        return self._text


def create(target_str: Any) -> Target:
    return Target(target_str)


def current_target(allow_none: bool = True) -> Target | None:
    return Target.current(allow_none)


def cuda_target(model: str = "unknown", arch: str | None = None, options: Any = None) -> Target:
    return Target(f"cuda -arch={arch}" if arch else "cuda")


def ferrule_target(target: Any) -> str:
    """What `ferrule.compile` calls it. With none, it is the one that was entered, or else this CPU."""
    if isinstance(target, dict) and "kind" not in target:
        if len(target) != 1:
            raise UnsupportedError("a model is compiled for one target, and not split between several")
        (target,) = target.values()
    given = Target(target or Target.current() or "llvm")
    kind = _KINDS.get(given.kind.name, given.kind.name)
    if kind not in _OFFERED:
        raise UnsupportedError(f"Ferrule has no target {given.kind.name!r}; it has llvm, cuda and vulkan")
    if kind != "cpu":
        return "cuda-sm70" if given.attrs.get("arch") in ("sm_70", "sm_72", "sm_75") else kind
    triple = given.attrs.get("mtriple") or given.attrs.get("target") or ""
    if triple.startswith(("aarch64", "arm64")):
        return "aarch64"
    if triple and not triple.startswith("x86_64"):
        raise UnsupportedError(f"Ferrule compiles for x86-64 and AArch64, and not for {triple}")
    return next((name for name, cpus in _CLASSES.items() if given.mcpu in cpus.split()), "cpu")
