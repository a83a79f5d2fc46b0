"""Templates and their knobs."""

import sys

from ferrule.tvm import _namespaces
from ferrule.tvm._tuning.space import ConfigSpace, OtherOptionEntity, ReorderEntity, SplitEntity
from ferrule.tvm._tuning.templates import Task, get_config, template
from ferrule.tvm._tuning.templates import Task as create
from ferrule.tvm._tuning.tuners import extract_from_program

# Other names that TVM has had for modules.
space = sys.modules[__name__]

# ruff: noqa: N813 - These are TVM's names.

__all__ = [
    "ConfigSpace",
    "OtherOptionEntity",
    "ReorderEntity",
    "SplitEntity",
    "Task",
    "create",
    "extract_from_program",
    "get_config",
    "template",
]

_namespaces.refuse_other_names(__name__)
