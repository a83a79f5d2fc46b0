"""dlight's rules."""

from ferrule.tvm import _namespaces
from ferrule.tvm._tuning.dlight import ScheduleRule as Fallback
from ferrule.tvm._tuning.dlight import ScheduleRule as GEMV
from ferrule.tvm._tuning.dlight import ScheduleRule as GeneralReduction
from ferrule.tvm._tuning.dlight import ScheduleRule as LowBatchGEMV
from ferrule.tvm._tuning.dlight import ScheduleRule as Matmul
from ferrule.tvm._tuning.dlight import ScheduleRule as RMSNorm
from ferrule.tvm._tuning.dlight import ScheduleRule as Reduction
from ferrule.tvm._tuning.dlight import ScheduleRule as Transpose

# ruff: noqa: N814 - These are TVM's names.

__all__ = [
    "GEMV",
    "Fallback",
    "GeneralReduction",
    "LowBatchGEMV",
    "Matmul",
    "RMSNorm",
    "Reduction",
    "Transpose",
]

_namespaces.refuse_other_names(__name__)
