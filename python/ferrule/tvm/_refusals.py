"""What is said of a name of TVM's that Ferrule does not offer."""

import difflib
import functools
import importlib
import os
from types import ModuleType
from typing import NoReturn

from ferrule._errors import UnsupportedError

HOME = "ferrule.tvm"

# Files often import these without needing them. So importing one works, and using it is refused.
EMPTY_MODULES = (
    "rpc",
    "parser",
    "relay.data_dep_optimization",
    "relay.dataflow_pattern",
    "relay.quantize",
    "contrib.clang",
    "contrib.cublas",
    "contrib.cudnn",
    "contrib.nvcc",
    "contrib.rocm",
)
PLACEHOLDERS = (
    "contrib.nvcc.have_fp16",
    "contrib.nvcc.have_int8",
    "relay.dataflow_pattern.is_op",
    "relay.dataflow_pattern.wildcard",
    "relay.prelude.StaticTensorArrayOps",
    "relay.testing.check_grad",
    "relay.transform.gradient",
)

# By any part of a dotted name that is not offered: the nearest thing in Ferrule.
_ADVICE = {
    ("autotvm", "auto_scheduler", "meta_schedule", "s_tir", "dlight"): (
        "ferrule.compile chooses its schedules with no tuning, and `ferrule tune` searches for better ones"
    ),
    ("rpc", "micro"): (
        "compile with target= for that machine, copy what Model.save writes, and open it with ferrule.load"
    ),
    ("frontend",): ("ferrule.compile takes ONNX, TensorFlow and PyTorch models as they are"),
    ("op", "nn", "image", "vision", "topi", "qnn"): (
        "compose it from ferrule.ops, or write it with ferrule.te.register_operator"
    ),
    ("te", "tir", "tirx", "make", "Stage", "Schedule", "schedule", "stmt", "ir_pass", "get_source"): (
        "ferrule.te has formulas and schedules, and ferrule.te.lower shows their loops"
    ),
    ("call_extern", "launch_thread", "tvm_storage_sync"): (
        "write plain loops, and schedule them; ferrule.te.call_function calls a registered function"
    ),
    ("tensorize", "decl_tensor_intrin", "blockize"): (
        "the library's operators have fast kernels, and ferrule.te.call applies one"
    ),
    ("transform",): (
        "ferrule.ir.optimize shows what the compiler makes of a module, and ferrule.ir.rewrite changes one"
    ),
    ("fromtext", "parser", "parse"): (
        "ferrule.ir.parse reads Ferrule's own text form, which astext() writes"
    ),
    ("gradient", "check_grad", "Gradient", "training"): (
        "Ferrule is for inference, so take gradients in the framework that trains"
    ),
    ("quantize",): ("quantise the model in its own framework, and give the result to ferrule.compile"),
    ("contrib",): (
        "ferrule.compile generates its own kernels, and ferrule.register_function calls out to others"
    ),
    ("StaticTensorArrayOps",): (
        "Prelude.get_var has tensor arrays, and ferrule.ir.prelude() has arrays of any one type"
    ),
}
_GENERAL_ADVICE = (
    "docs/tvm.md lists what carries over; ferrule.compile takes a model, and ferrule.ir builds one"
)


class NotOfferedError(UnsupportedError):
    """A name of TVM's that Ferrule does not offer."""


class _NoAttributeError(NotOfferedError, AttributeError):
    pass


class _NoModuleError(NotOfferedError, ImportError):
    pass


def joined(*parts: str) -> str:
    return ".".join(filter(None, parts))


@functools.cache
def has_file(path: str) -> bool:
    """Whether `ferrule.tvm.<path>` is a module or package of its own, and not another name for one."""
    parts = path.split(".")
    if not all(map(str.isidentifier, parts)):
        return False
    place = os.path.join(os.path.dirname(__file__), *parts)
    return os.path.isfile(f"{place}.py") or os.path.isfile(os.path.join(place, "__init__.py"))


def is_offered(path: str) -> bool:
    """Whether that file is one of TVM's modules. Of those, only `_ffi` starts with an underscore."""
    return path in ("", "_ffi") or (not path.startswith("_") and has_file(path))


def names_in(module: ModuleType) -> list[str]:
    """What it offers, with its submodules."""

    def is_shown(name: str, value: object) -> bool:
        if not isinstance(value, ModuleType):
            return not name.startswith("__")
        path = value.__name__.removeprefix(f"{HOME}.")
        return path != value.__name__ and is_offered(path) and (name[0] != "_" or name == path)

    return sorted(name for name, value in vars(module).items() if is_shown(name, value))


def why_not(path: str) -> str:
    """The message for `tvm.<path>`."""
    parent, _, name = path.rpartition(".")
    hints = (hint for part in reversed(path.split(".")) for parts, hint in _ADVICE.items() if part in parts)
    known = names_in(importlib.import_module(joined(HOME, parent or "_top"))) if is_offered(parent) else []
    close = difflib.get_close_matches(name, known, 1, 0.8)
    guess = f"\n  hint: there is {joined('tvm', parent, close[0])}" if close and close[0] != name else ""
    return f"tvm.{path} is not offered by Ferrule{guess}\n  hint: {next(hints, _GENERAL_ADVICE)}"


def refuse(path: str) -> NoReturn:
    raise _NoAttributeError(why_not(path))


def refuse_import(path: str) -> NoReturn:
    raise _NoModuleError(why_not(path))
