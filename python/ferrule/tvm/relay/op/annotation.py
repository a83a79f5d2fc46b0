"""Annotations, which change nothing."""

from ferrule.tvm import _namespaces
from ferrule.tvm._utilities import unchanged as checkpoint
from ferrule.tvm._utilities import unchanged as on_device
from ferrule.tvm._utilities import unchanged as stop_fusion

__all__ = ["checkpoint", "on_device", "stop_fusion"]

_namespaces.refuse_other_names(__name__)
