"""Helpers for tests of Relay."""

import sys

from ferrule.tvm import _namespaces
from ferrule.tvm._relay.networks import create_workload
from ferrule.tvm._relay.testing import (
    AddShapesToGraphDef,
    ProcessGraphDefParam,
    add_nat_definitions,
    count,
    ctx_list,
    make_nat_expr,
    make_nat_value,
    rand,
    run_infer_type,
    run_opt_pass,
    vmobj_to_list,
)
from ferrule.tvm._testing import enabled_targets
from ferrule.tvm.relay.testing import dqn as dqn
from ferrule.tvm.relay.testing import layers as layers
from ferrule.tvm.relay.testing import mlp as mlp
from ferrule.tvm.relay.testing import mobilenet as mobilenet
from ferrule.tvm.relay.testing import resnet as resnet
from ferrule.tvm.relay.testing import squeezenet as squeezenet
from ferrule.tvm.relay.testing import vgg as vgg

# Other names that TVM has had for modules.
config = nat = init = tf = sys.modules[__name__]

__all__ = [
    "AddShapesToGraphDef",
    "ProcessGraphDefParam",
    "add_nat_definitions",
    "count",
    "create_workload",
    "ctx_list",
    "enabled_targets",
    "make_nat_expr",
    "make_nat_value",
    "rand",
    "run_infer_type",
    "run_opt_pass",
    "vmobj_to_list",
]

_namespaces.refuse_other_names(__name__)
