"""ONNX Runtime's Python interface, over Ferrule. See docs/onnxruntime.md."""

import sys

from ferrule._errors import InvalidValueError
from ferrule.onnxruntime._binding import IOBinding, OrtValue
from ferrule.onnxruntime._errors import (
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    ModelLoaded,
    NoModel,
    NoSuchFile,
    NotFound,
    NotImplemented,  # noqa: F401  `import *` must not hide Python's own.
    RuntimeException,
)
from ferrule.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ferrule.onnxruntime._session import CPU, CUDA, InferenceSession, ModelMetadata
from ferrule.onnxruntime._types import NodeArg

__all__ = [
    "EPFail", "EngineError", "ExecutionMode", "ExecutionOrder", "Fail", "GraphOptimizationLevel", "IOBinding",
    "InferenceSession", "InvalidArgument", "InvalidGraph", "InvalidProtobuf", "ModelLoaded", "ModelMetadata",
    "NoModel", "NoSuchFile", "NodeArg", "NotFound", "OrtValue", "RunOptions", "RuntimeException",
    "SessionOptions", "get_all_providers", "get_available_providers", "get_device", "install",
]  # fmt: skip

# That of the interface, which libraries test.
__version__ = "1.32.0"

# ONNX Runtime's inner modules, from which programs import these same names.
capi = onnxruntime_pybind11_state = _pybind_state = onnxruntime_inference_collection = sys.modules[__name__]
_INNER = ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection")
sys.modules |= {f"{__name__}.capi{inner}": capi for inner in ("", *(f".{name}" for name in _INNER))}


def install() -> None:
    """From here on, `import onnxruntime` gives this module, whether or not ONNX Runtime is installed."""
    if sys.modules.get("onnxruntime", capi) is not capi:
        raise InvalidValueError("ONNX Runtime itself has already been imported; call install() before that")
    sys.modules |= {
        name.removeprefix("ferrule."): capi for name, module in list(sys.modules.items()) if module is capi
    }


def get_available_providers() -> list[str]:
    """A GPU is used only if a session asks for it by name."""
    return [CPU]


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def _without_effect(*arguments: object, **options: object) -> None:
    """Ferrule keeps no log, sends nothing, and loads no libraries of a provider."""


set_default_logger_severity = set_default_logger_verbosity = preload_dlls = _without_effect
disable_telemetry_events = enable_telemetry_events = _without_effect
