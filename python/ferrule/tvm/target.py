"""Targets."""

from ferrule.tvm import _namespaces
from ferrule.tvm._targets import Target, TargetKind, create, current_target
from ferrule.tvm._targets import cuda_target as cuda

__all__ = ["Target", "TargetKind", "create", "cuda", "current_target"]

_namespaces.refuse_other_names(__name__)
