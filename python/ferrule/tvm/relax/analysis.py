"""Questions about expressions."""

from ferrule.tvm import _namespaces
from ferrule.tvm._relay.analysis import (
    all_global_vars,
    all_vars,
    bound_vars,
    free_vars,
    post_order_visit,
    well_formed,
)
from ferrule.tvm._relay.analysis import well_formed as check_well_formed

__all__ = [
    "all_global_vars",
    "all_vars",
    "bound_vars",
    "check_well_formed",
    "free_vars",
    "post_order_visit",
    "well_formed",
]

_namespaces.refuse_other_names(__name__)
