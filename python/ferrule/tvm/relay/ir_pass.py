"""Analyses and passes as functions, as before 0.6."""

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
from ferrule.tvm._relay.ir_pass import (
    dead_code_elimination,
    eliminate_common_subexpr,
    fold_constant,
    infer_type,
    to_a_normal_form,
    to_graph_normal_form,
)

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
    "dead_code_elimination",
    "detect_feature",
    "eliminate_common_subexpr",
    "fold_constant",
    "free_type_vars",
    "free_vars",
    "graph_equal",
    "infer_type",
    "list_op_freqs",
    "post_order_visit",
    "structural_hash",
    "to_a_normal_form",
    "to_graph_normal_form",
    "well_formed",
]

_namespaces.refuse_other_names(__name__)
