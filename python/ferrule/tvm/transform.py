"""Passes as objects, and their context."""

from ferrule.tvm import _namespaces
from ferrule.tvm._passes import (
    FunctionPass,
    ModulePass,
    Pass,
    PassContext,
    PassInfo,
    PrintIR,
    Sequential,
    build_config,
    function_pass,
    module_pass,
)

__all__ = [
    "FunctionPass",
    "ModulePass",
    "Pass",
    "PassContext",
    "PassInfo",
    "PrintIR",
    "Sequential",
    "build_config",
    "function_pass",
    "module_pass",
]

_namespaces.refuse_other_names(__name__)
