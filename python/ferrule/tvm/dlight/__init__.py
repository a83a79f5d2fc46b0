"""Default schedules, which in Ferrule are the compiler's own."""

from ferrule.tvm import _namespaces
from ferrule.tvm._transforms import ApplyDefaultSchedule, ScheduleRule
from ferrule.tvm.dlight import gpu as gpu

# Other names that TVM has had for modules.
cpu = gpu

__all__ = ["ApplyDefaultSchedule", "ScheduleRule"]

_namespaces.refuse_other_names(__name__)
