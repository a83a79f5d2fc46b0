"""The graph executor, and small helpers."""

from ferrule.tvm import _namespaces
from ferrule.tvm.contrib import cblas as cblas
from ferrule.tvm.contrib import cc as cc
from ferrule.tvm.contrib import download as download
from ferrule.tvm.contrib import graph_executor as graph_executor
from ferrule.tvm.contrib import pickle_memoize as pickle_memoize
from ferrule.tvm.contrib import utils as utils

# Other names that TVM has had for modules.
graph_runtime = graph_executor
util = utils

__all__: list[str] = []

_namespaces.refuse_other_names(__name__)
