"""Reading constants."""

from ferrule.tvm import _namespaces
from ferrule.tvm._intrinsics import simplify
from ferrule.tvm._utilities import equal_const_int, get_const_int, get_const_tuple

__all__ = ["equal_const_int", "get_const_int", "get_const_tuple", "simplify"]

_namespaces.refuse_other_names(__name__)
