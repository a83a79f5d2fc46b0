"""VGG with random weights."""

from ferrule.tvm import _namespaces
from ferrule.tvm._relay.networks import vgg as get_workload

__all__ = ["get_workload"]

_namespaces.refuse_other_names(__name__)
