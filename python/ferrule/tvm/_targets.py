"""Targets, and which of Ferrule's each one means. What none of Ferrule's can honour is refused."""

import json
import platform
import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, NoReturn, Self, TypeAlias

from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ferrule.tvm._base import Node
from ferrule.tvm._devices import Device, DeviceLike


class _Class(NamedTuple):
    """One of Ferrule's classes of CPU. Each lists only what the classes before it lack."""

    name: str
    cpus: str  # Those that have all its instructions, and not those of the next class.
    marks: str  # Extensions that processors have only if they have all of the class.
    needs: str  # The other extensions that its code may use.


_CLASSES = {
    "x86_64": (
        _Class(
            "x86-64-v2",
            "generic x86-64-v2 nehalem corei7 westmere sandybridge corei7-avx ivybridge core-avx-i "
            "silvermont goldmont goldmont-plus tremont btver2 bdver1 bdver2 bdver3",
            marks="sse4.2",
            needs="sse sse2 sse3 ssse3 sse4.1 popcnt cmov",
        ),
        _Class(
            "x86-64-v3",
            "x86-64-v3 core-avx2 haswell broadwell skylake alderlake raptorlake meteorlake arrowlake "
            "lunarlake sierraforest knl knm bdver4 znver1 znver2 znver3",
            marks="avx2",
            needs="avx fma bmi bmi2 f16c",
        ),
        _Class(
            "x86-64-v4",
            "x86-64-v4 skylake-avx512 skx cannonlake",
            marks="avx512f avx512bw avx512dq avx512vl",
            needs="",
        ),
        _Class(
            "x86-64-v4+vnni",
            "cascadelake cooperlake icelake-client icelake-server tigerlake rocketlake sapphirerapids "
            "emeraldrapids graniterapids znver4 znver5",
            marks="avx512vnni",
            needs="",
        ),
    ),
    "aarch64": (
        _Class(
            "aarch64",
            "generic cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73 carmel a64fx thunderx2t99",
            marks="neon",
            needs="fp-armv8 v8a",
        ),
        _Class(
            "aarch64+dotprod",
            "cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-a78ae cortex-a510 cortex-a710 "
            "cortex-x1 cortex-x2 neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2 ampere1 apple-m1 apple-m2",
            marks="dotprod",
            needs="",
        ),
    ),
}
# Extensions that no class uses, so that it makes no difference whether they are allowed.
_UNUSED = {
    "x86_64": r"avx512\w+|avxvnni\w*|amx-\w+|sse4a|fma4|xop|aes|sha|lzcnt|movbe|adx|cx16|mmx",
    "aarch64": r"v[89](\.\d)?a|sve[\w-]*|sme[\w-]*|fullfp16|fp16fml|bf16|i8mm|crc|crypto|aes|sha\d|lse|rdm",
}
_TRIPLE = re.compile(r"(x86_64|amd64|aarch64|arm64)((-\w+)?-linux(-gnu)?)?")
_SPELLINGS = {"amd64": "x86_64", "arm64": "aarch64"}

# The compute capability of the cards that TVM has tags for.
_CARDS = {
    "sm_70": r"v100|titan-v|gv100",
    "sm_75": r"\bt4\b|rtx-20\d\d|titan-rtx|quadro-rtx",
    "sm_80": r"\b(a100|a10g?|a2|a16|a30|a40|h100|l4)\b|rtx-[34]0\d\d|rtx-a\d+",
}

_MACHINE = ("mtriple", "target", "mcpu", "mattr")
# For each kind: the options that are read, and then those that only guide TVM's own schedules and libraries,
# or describe a device that Ferrule asks for itself.
_ANY_KIND = r"keys|device|model|libs|tag|link-params"
_GPU_LIMITS = r"max_\w+|thread_warp_size|registers_per_block|l2_cache_size_bytes"
_OPTIONS = {
    "llvm": "|".join(_MACHINE) + r"|num-cores|opt-level|fast-math[\w-]*|jit|vector-width|mfloat-abi(?==hard)",
    "stackvm": "",
    "cuda": rf"arch|mcpu|{_GPU_LIMITS}",
    "nvptx": rf"mcpu|mtriple(?==nvptx64)|{_GPU_LIMITS}",
    "vulkan": rf"from_device(?==0$)|{_GPU_LIMITS}|support\w+|d(evice|river)_\w+|vulkan_api_version",
}


def _words(description: Mapping[str, Any]) -> Iterator[str]:
    yield description.get("kind") or description["tag"]
    for key, value in description.items():
        if key not in ("kind", "host"):
            yield f"-{key}={','.join(map(str, value)) if isinstance(value, list | tuple) else value}"


class TargetKind(Node):
    def __init__(self, name: str) -> None:
        self.name = name


class Target(Node):
    _entered: ClassVar[list["Target"]] = []

    def __init__(self, target: "TargetLike", host: "TargetLike | None" = None) -> None:
        if isinstance(target, str) and target.lstrip().startswith("{"):
            target = json.loads(target)
        if isinstance(target, Target):
            host = host or target.host
        elif isinstance(target, dict):
            host, target = host or target.get("host"), " ".join(_words(target))
        if not isinstance(target, str | Target) or not str(target).split():
            raise InvalidTypeError(f"a target is a name such as 'llvm', not this {type_name(target)}")
        self._text = str(target)
        # A value may follow its option after a space.
        name, *self.options = re.sub(r"(\s-[\w-]+)\s+(?=[^-\s])", r"\1=", self._text).split()
        self.kind = TargetKind("cuda" if name.startswith("nvidia/") else name)
        self.tag = name if name != self.kind.name else ""
        self.target_name = self.kind.name
        self.host: Target | None = None if host is None else Target(host)
        self.attrs: dict[str, str] = {}
        for option in self.options:
            key, _, value = option.lstrip("-").partition("=")
            if self.attrs.setdefault(key, value.strip("'\"")) != value.strip("'\""):
                raise InvalidValueError(f"the target {self._text!r} gives -{key} twice")
        self.mcpu, self.model = self.attrs.get("mcpu", ""), self.attrs.get("model", "unknown")
        self.keys = ["cpu"] if name in ("llvm", "c", "stackvm") else [self.kind.name, "gpu"]
        self.max_num_threads = int(self.attrs.get("max_num_threads", 256))
        self.thread_warp_size = 32 if self.kind.name == "cuda" else 1

    @staticmethod
    def current(allow_none: bool = True) -> "Target | None":
        if not Target._entered and not allow_none:
            raise InvalidValueError("no target has been entered with `with`")
        return Target._entered[-1] if Target._entered else None

    @staticmethod
    def from_device(device: DeviceLike) -> "Target":
        place = device if isinstance(device, Device) else Device(device)
        return Target("llvm" if place.type == "cpu" else place.type)

    def with_host(self, host: "TargetLike | None" = None) -> "Target":
        return Target(self._text, host)

    def __enter__(self) -> Self:
        self._entered.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.pop()

    def __repr__(self) -> str:
        return self._text


TargetLike: TypeAlias = Target | str | dict[str, Any]
Targets: TypeAlias = TargetLike | list[TargetLike] | tuple[TargetLike, ...]


def create(target_str: TargetLike) -> Target:
    return Target(target_str)


def current_target(allow_none: bool = True) -> Target | None:
    return Target.current(allow_none)


def cuda_target(
    model: str = "unknown", arch: str | list[str] | None = None, options: str | list[str] | None = None
) -> Target:
    if isinstance(arch, list) or str(arch).startswith("-"):  # Before 0.8 the options came second.
        arch, options = None, arch
    words = [f"-model={model}"] * (model != "unknown") + [f"-arch={arch}"] * bool(arch)
    return Target(" ".join(["cuda", *words, *([options] if isinstance(options, str) else options or ())]))


def enabled(target: TargetLike) -> bool:
    """Whether code for this kind of target can be compiled and run here."""
    name = str(target).split()[0]
    return name in (*_OPTIONS, "cpu", "gpu") and Device(name).exist


# ---- From TVM's target to Ferrule's ----


def _refuse(target: Target, reason: str) -> NoReturn:
    raise UnsupportedError(f"Ferrule cannot compile for {str(target)!r}: {reason}")


def _check_options(target: Target) -> None:
    if (kind := target.kind.name) not in _OPTIONS:
        raise UnsupportedError(f"Ferrule has no target {kind!r}; it has llvm, cuda and vulkan")
    for key, value in target.attrs.items():
        if not re.match(rf"({_ANY_KIND}|{_OPTIONS[kind]})=", f"{key}={value}"):
            _refuse(target, f"it does not offer -{key}" + f"={value}" * bool(value))


def _architecture(target: Target) -> str:
    triple = target.attrs.get("mtriple") or target.attrs.get("target") or platform.machine()
    if not (match := _TRIPLE.fullmatch(triple)):
        _refuse(target, f"its code is for Linux with glibc on x86-64 and AArch64, and not for {triple}")
    return _SPELLINGS.get(match[1], match[1])


def _is_this_cpu(target: Target) -> bool:
    described = {key: value for key, value in target.attrs.items() if key in _MACHINE and value}
    if target.mcpu != "native":
        return not described
    if "mattr" in described or _architecture(target) != platform.machine():
        _refuse(target, "-mcpu=native means this CPU as it is; name the processor instead")
    return True


def _level(target: Target) -> int:
    """The position of the newest class whose instructions are all allowed."""
    architecture = _architecture(target)
    classes = _CLASSES[architecture]
    levels = [i for i, own in enumerate(classes) if (target.mcpu or "generic") in own.cpus.split()]
    if not levels:
        names = ", ".join(own.cpus.split()[own is classes[0]] for own in classes)
        _refuse(target, f"-mcpu={target.mcpu} is no {architecture} processor that it serves, such as {names}")
    level, limit = levels[0], len(classes) - 1
    for entry in filter(None, target.attrs.get("mattr", "").split(",")):
        feature, is_forbidden = entry.lstrip("+-"), entry.startswith("-")
        users = [i for i, own in enumerate(classes) if feature in f"{own.marks} {own.needs}".split()]
        if not users and not re.fullmatch(_UNUSED[architecture], feature):
            _refuse(target, f"it knows no extension {feature} of {architecture}")
        if users and is_forbidden:
            if (limit := min(limit, users[0] - 1)) < 0:
                _refuse(target, f"all its code for {architecture} needs {feature}")
        elif users and feature in classes[users[0]].marks.split():
            level = max(level, users[0])
    return min(level, limit)


def _cpu(target: Target, host: Target) -> str:
    """TVM compiles a CPU's code for the host, so either may describe the machine."""
    described = [one for one in (target, host) if not _is_this_cpu(one)]
    if not described:
        return "cpu"
    if _architecture(described[0]) != _architecture(described[-1]):
        _refuse(target, f"the host {str(host)!r} has another architecture")
    return _CLASSES[_architecture(described[0])][min(map(_level, described))].name


def _cuda(target: Target) -> str:
    arch = target.attrs.get("arch") or target.mcpu
    if target.tag and not arch:
        arch = next((name for name, cards in _CARDS.items() if re.search(cards, target.tag)), "")
        if not arch:
            _refuse(target, "it does not know that card; use cuda -arch= with its compute capability")
    if not (match := re.fullmatch(r"(?:sm|compute)_(\d+)[a-z]?", arch or "sm_80")) or int(match[1]) < 70:
        _refuse(target, f"its code needs sm_70 or later, and not {arch}")
    return "cuda" if int(match[1]) >= 80 else "cuda-sm70"


def ferrule_target(target: Targets | None, host: TargetLike | None = None) -> str:
    """What `ferrule.compile` calls it. With none, it is the one that was entered, or else this CPU."""
    if isinstance(target, dict) and not {"kind", "tag"} & target.keys():
        target = list(target.values())
    if isinstance(target, list | tuple):
        if len(target) != 1:
            raise UnsupportedError("a model is compiled for one target, and not split between several")
        (target,) = target
    given = Target(target or Target.current() or "llvm", host)
    host = given.host or Target("llvm")
    _check_options(given)
    _check_options(host)
    if host.keys != ["cpu"]:
        _refuse(given, f"the host {str(host)!r} is no CPU")
    if given.keys == ["cpu"]:
        return _cpu(given, host)
    if _cpu(host, host) != "cpu" and _architecture(host) != platform.machine():
        _refuse(given, f"a GPU's host must have this machine's architecture, unlike {str(host)!r}")
    return "vulkan" if given.kind.name == "vulkan" else _cuda(given)


def device_type(target: str) -> str:
    """Of the device that runs code for one of Ferrule's targets."""
    return next((gpu for gpu in ("cuda", "vulkan") if target.startswith(gpu)), "cpu")
