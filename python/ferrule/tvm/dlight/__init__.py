"""Rules that schedule a module's `PrimFunc`s."""

import sys

from ferrule.tvm import _namespaces
from ferrule.tvm._tuning.dlight import (
    ApplyDefaultSchedule,
    BlockInfo,
    IterInfo,
    ScheduleRule,
    normalize_prim_func,
)
from ferrule.tvm.dlight import gpu as gpu

# Other names that TVM has had for modules.
analysis = base = schedule_rule = sys.modules[__name__]
cpu = gpu

__all__ = ["ApplyDefaultSchedule", "BlockInfo", "IterInfo", "ScheduleRule", "normalize_prim_func"]

_namespaces.refuse_other_names(__name__)
