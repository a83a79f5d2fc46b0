"""Schedules."""

from ferrule.tvm import _namespaces
from ferrule.tvm._axes import IterVar
from ferrule.tvm._schedules import AutoInlineInjective, Fuse, Schedule, Split, Stage, create_schedule

__all__ = ["AutoInlineInjective", "Fuse", "IterVar", "Schedule", "Split", "Stage", "create_schedule"]

_namespaces.refuse_other_names(__name__)
