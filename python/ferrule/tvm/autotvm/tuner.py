"""The searches."""

from ferrule.tvm import _namespaces
from ferrule.tvm._tuning.tuners import ClimbingTuner as GATuner
from ferrule.tvm._tuning.tuners import ClimbingTuner as XGBTuner
from ferrule.tvm._tuning.tuners import GridSearchTuner, RandomTuner, Tuner

__all__ = ["GATuner", "GridSearchTuner", "RandomTuner", "Tuner", "XGBTuner"]

_namespaces.refuse_other_names(__name__)
