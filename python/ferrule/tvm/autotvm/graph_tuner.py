"""Choosing layouts, which every build does."""

from ferrule.tvm import _namespaces
from ferrule.tvm._tuning.tuners import GraphTuner as DPTuner
from ferrule.tvm._tuning.tuners import GraphTuner as PBQPTuner

__all__ = ["DPTuner", "PBQPTuner"]

_namespaces.refuse_other_names(__name__)
