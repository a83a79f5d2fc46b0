"""Tuning schedules that have knobs."""

import sys

from ferrule.tvm import _namespaces
from ferrule.tvm._tuning.search import RPCRunner
from ferrule.tvm._tuning.templates import (
    MeasureInput,
    MeasureResult,
    apply_history_best,
    encode,
    get_config,
    load_from_file,
    pick_best,
    template,
)
from ferrule.tvm._tuning.templates import apply_history_best as apply_graph_best
from ferrule.tvm._tuning.tuners import LocalBuilder, LocalRunner, log_to_file, measure_option, progress_bar
from ferrule.tvm.autotvm import graph_tuner as graph_tuner
from ferrule.tvm.autotvm import task as task
from ferrule.tvm.autotvm import tuner as tuner

# Other names that TVM has had for modules.
callback = measure = record = sys.modules[__name__]

__all__ = [
    "LocalBuilder",
    "LocalRunner",
    "MeasureInput",
    "MeasureResult",
    "RPCRunner",
    "apply_graph_best",
    "apply_history_best",
    "encode",
    "get_config",
    "load_from_file",
    "log_to_file",
    "measure_option",
    "pick_best",
    "progress_bar",
    "template",
]

_namespaces.refuse_other_names(__name__)
