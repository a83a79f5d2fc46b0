"""Tuning without templates."""

from ferrule.tvm import _namespaces
from ferrule.tvm._tuning.auto_scheduler import (
    ApplyHistoryBest,
    LocalRPCMeasureContext,
    RecordToFile,
    SearchTask,
    TaskScheduler,
    TuningOptions,
    extract_tasks,
    register_workload,
)
from ferrule.tvm._tuning.search import RPCRunner
from ferrule.tvm._tuning.search import Setting as HardwareParams
from ferrule.tvm._tuning.search import Setting as LocalBuilder
from ferrule.tvm._tuning.search import Setting as LocalRunner
from ferrule.tvm._tuning.search import Setting as PreloadMeasuredStates
from ferrule.tvm._tuning.search import Setting as RandomModel
from ferrule.tvm._tuning.search import Setting as SketchPolicy
from ferrule.tvm._tuning.search import Setting as XGBModel

__all__ = [
    "ApplyHistoryBest",
    "HardwareParams",
    "LocalBuilder",
    "LocalRPCMeasureContext",
    "LocalRunner",
    "PreloadMeasuredStates",
    "RPCRunner",
    "RandomModel",
    "RecordToFile",
    "SearchTask",
    "SketchPolicy",
    "TaskScheduler",
    "TuningOptions",
    "XGBModel",
    "extract_tasks",
    "register_workload",
]

_namespaces.refuse_other_names(__name__)
