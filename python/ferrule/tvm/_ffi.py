"""The registry of functions and objects."""

import sys

from ferrule._errors import Error as TVMError
from ferrule.tvm import _namespaces
from ferrule.tvm._functions import (
    get_global_func,
    list_global_func_names,
    register_func,
    register_object,
    remove_global_func,
)
from ferrule.tvm._functions import init_api as _init_api  # noqa: F401 - TVM's name.

# Other names that TVM has had for modules.
base = function = registry = sys.modules[__name__]

__all__ = [
    "TVMError",
    "get_global_func",
    "list_global_func_names",
    "register_func",
    "register_object",
    "remove_global_func",
]

_namespaces.refuse_other_names(__name__)
