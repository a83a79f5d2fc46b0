"""Schedules of TensorIR."""

import sys

from ferrule._errors import InvalidValueError as ScheduleError
from ferrule.tvm import _namespaces
from ferrule.tvm import dlight as dlight
from ferrule.tvm import meta_schedule as meta_schedule
from ferrule.tvm._tir.schedule import Schedule
from ferrule.tvm._tir.trace import BlockRV, LoopRV, Trace
from ferrule.tvm._tir.trace import BlockRV as SBlockRV
from ferrule.tvm.s_tir import testing as testing

# Other names that TVM has had for modules.
schedule = sys.modules[__name__]

__all__ = ["BlockRV", "LoopRV", "SBlockRV", "Schedule", "ScheduleError", "Trace"]

_namespaces.refuse_other_names(__name__)
