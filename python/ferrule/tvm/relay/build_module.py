"""Building."""

from ferrule.tvm import _namespaces
from ferrule.tvm._executors import create_executor
from ferrule.tvm._graph_executor import build, optimize
from ferrule.tvm._passes import build_config
from ferrule.tvm._weights import bind_params_by_name

__all__ = ["bind_params_by_name", "build", "build_config", "create_executor", "optimize"]

_namespaces.refuse_other_names(__name__)
