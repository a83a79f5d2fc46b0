"""Questions about expressions and types."""

import sys

from ferrule.tvm import _namespaces
from ferrule.tvm._json import structural_hash
from ferrule.tvm._relay.analysis import (
    Feature,
    all_dtypes,
    all_global_vars,
    all_type_vars,
    all_vars,
    alpha_equal,
    assert_alpha_equal,
    assert_graph_equal,
    bound_type_vars,
    bound_vars,
    check_constant,
    check_kind,
    detect_feature,
    free_type_vars,
    free_vars,
    graph_equal,
    list_op_freqs,
    post_order_visit,
    well_formed,
)

# Other names that TVM has had for modules.
analysis = feature = sys.modules[__name__]

__all__ = [
    "Feature",
    "all_dtypes",
    "all_global_vars",
    "all_type_vars",
    "all_vars",
    "alpha_equal",
    "assert_alpha_equal",
    "assert_graph_equal",
    "bound_type_vars",
    "bound_vars",
    "check_constant",
    "check_kind",
    "detect_feature",
    "free_type_vars",
    "free_vars",
    "graph_equal",
    "list_op_freqs",
    "post_order_visit",
    "structural_hash",
    "well_formed",
]

_namespaces.refuse_other_names(__name__)
