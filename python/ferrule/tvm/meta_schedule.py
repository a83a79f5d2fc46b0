"""Tuning TensorIR, Relax and Relay."""

import sys

from ferrule.tvm import _namespaces
from ferrule.tvm._tuning.meta_schedule import (
    Database,
    compile_relax,
    compile_relay,
    compile_tir,
    extract_tasks,
    tune_tir,
)
from ferrule.tvm._tuning.meta_schedule import Database as JSONDatabase
from ferrule.tvm._tuning.meta_schedule import tune_program as tune_relax
from ferrule.tvm._tuning.meta_schedule import tune_program as tune_relay
from ferrule.tvm._tuning.search import Setting as EvaluatorConfig
from ferrule.tvm._tuning.search import Setting as LocalBuilder
from ferrule.tvm._tuning.search import Setting as LocalRunner

# Other names that TVM has had for modules.
builder = database = runner = sys.modules[__name__]
relax_integration = relay_integration = tir_integration = sys.modules[__name__]

__all__ = [
    "Database",
    "EvaluatorConfig",
    "JSONDatabase",
    "LocalBuilder",
    "LocalRunner",
    "compile_relax",
    "compile_relay",
    "compile_tir",
    "extract_tasks",
    "tune_relax",
    "tune_relay",
    "tune_tir",
]

_namespaces.refuse_other_names(__name__)
