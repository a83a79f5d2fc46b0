"""The passes of Relay and Relax, by name."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ferrule import ir
from ferrule.tvm._executors import bind_params_by_name
from ferrule.tvm._module import IRModule
from ferrule.tvm._passes import ModulePass, Pass, PassInfo
from ferrule.tvm._views import view

# ruff: noqa: N802 - These are TVM's names.


def _pass(name: str, opt_level: int, change: Callable[[IRModule], IRModule]) -> Pass:
    return ModulePass(PassInfo(opt_level, name), lambda mod, _: change(mod))


def _infer(mod: IRModule) -> IRModule:
    mod._node.check()
    mod._is_inferred = True
    return mod


def _each_function(name: str, opt_level: int, *steps: Callable[[Any], Any]) -> Pass:
    def change(function: Any) -> Any:
        node = function._node
        for step in steps:
            node = step(node)
        changed = view(node, function._scope)
        changed.attrs = function.attrs
        return changed

    return _pass(
        name, opt_level, lambda mod: mod._with({own: change(f) for own, f in mod._functions.items()})
    )


def InferType() -> Pass:
    return _pass("InferType", 0, _infer)


def InferTypeLocal(expr: Any) -> Any:
    return expr.checked_type


def FoldConstant(fold_qnn: bool = False) -> Pass:
    return _each_function("FoldConstant", 2, ir.fold_constants)


def DeadCodeElimination(inline_once: Any = False, ignore_impurity: bool = False) -> Pass:
    """Relax passes the names of its entry functions here, which all stay."""
    return _each_function(
        "DeadCodeElimination", 1, ir.remove_dead_code, *[ir.inline_bindings] * (inline_once is True)
    )


def EliminateCommonSubexpr(fskip: Any = None) -> Pass:
    return _each_function("EliminateCommonSubexpr", 3, ir.merge_duplicates)


def ToANormalForm() -> Pass:
    return _each_function("ToANormalForm", 1, ir.name_steps)


def Normalize() -> Pass:
    return _each_function("Normalize", 0, ir.name_steps)


def ToGraphNormalForm() -> Pass:
    return _each_function("ToGraphNormalForm", 1, ir.inline_bindings)


def RemoveUnusedFunctions(entry_functions: Iterable[str] | None = None) -> Pass:
    def prune(mod: IRModule) -> IRModule:
        return mod._with(
            {name: mod._function(name) for name in mod._reachable(entry_functions or [mod._entry])}
        )

    return _pass("RemoveUnusedFunctions", 1, prune)


def BindParams(func_name: str, params: Mapping[Any, Any]) -> Pass:
    named = {getattr(key, "name_hint", key): value for key, value in params.items()}
    return _pass(
        "BindParams",
        0,
        lambda mod: mod._with(
            mod._functions | {func_name: bind_params_by_name(mod._function(func_name), named)}
        ),
    )


def _left_to_building(name: str) -> Callable[..., Pass]:
    """For work that the compiler does by itself when it builds. The pass only infers types."""
    return lambda *_args, **_options: _pass(name, 0, _infer)


_DONE_BY_BUILDING = """
AlterOpLayout AnnotateTIROpPattern BackwardFoldScaleAxis CanonicalizeBindings CanonicalizeCast
CanonicalizeOps ConvertLayout DecomposeOpsForInference DynamicToStatic FoldExplicitPadding FoldScaleAxis
ForwardFoldScaleAxis FuseOps FuseTIR Inline LambdaLift Legalize LegalizeOps PartialEvaluate SimplifyExpr
SimplifyInference ToBasicBlockNormalForm ToNonDataflow
"""
globals().update({name: _left_to_building(name) for name in _DONE_BY_BUILDING.split()})


def get_pipeline(name: str = "zero", **_options: Any) -> Pass:
    return _pass(name, 0, _infer)
