"""Passes as functions of an expression, as they were before 0.6."""

from collections.abc import Callable

from ferrule.tvm import _transforms as transforms
from ferrule.tvm._expressions import Expr, ExprLike, Function
from ferrule.tvm._module import IRModule
from ferrule.tvm._passes import Pass


def run_pass(expr: ExprLike, step: Pass, mod: IRModule | None = None) -> Expr:
    """With types inferred before and after."""
    whole, name = IRModule() if mod is None else IRModule(mod._functions, mod._types), "main"
    while name in whole:
        name += "_"
    whole[name] = expr
    whole.entry_func = name
    entry = transforms.InferType()(step(transforms.InferType()(whole)))[name]
    return entry if isinstance(expr, Function) else entry.body


def _function(make: Callable[[], Pass]) -> Callable[..., Expr]:
    return lambda expr, mod=None: run_pass(expr, make(), mod)


infer_type, fold_constant = _function(transforms.InferType), _function(transforms.FoldConstant)
dead_code_elimination = _function(transforms.DeadCodeElimination)
eliminate_common_subexpr = _function(transforms.EliminateCommonSubexpr)
to_a_normal_form, to_graph_normal_form = (
    _function(transforms.ToANormalForm),
    _function(transforms.ToGraphNormalForm),
)
