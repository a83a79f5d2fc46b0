"""The passes of Relay and Relax, by name."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from numpy.typing import ArrayLike

from ferrule import ir
from ferrule._errors import InvalidValueError
from ferrule.tvm._base import refuse_options
from ferrule.tvm._expressions import Expr, Function, Var
from ferrule.tvm._module import IRModule
from ferrule.tvm._passes import ModulePass, Pass, PassInfo
from ferrule.tvm._targets import TargetLike
from ferrule.tvm._types import Type
from ferrule.tvm._weights import bind_params_by_name

# ruff: noqa: N802 - These are TVM's names.


_Step: TypeAlias = Callable[[ir.Node], ir.Node]


def _pass(name: str, opt_level: int, change: Callable[[IRModule], IRModule]) -> Pass:
    return ModulePass(PassInfo(opt_level, name), lambda mod, _: change(mod))


def _infer(mod: IRModule) -> IRModule:
    mod._node.check()
    mod._is_inferred = True
    return mod


def _changed(function: Function, *steps: _Step) -> Function:
    node = function._node
    for step in steps:
        node = step(node)
    changed = Function._of(node, function._scope)
    changed.attrs = function.attrs
    return changed


def _each_function(name: str, opt_level: int, *steps: _Step) -> Pass:
    return _pass(
        name,
        opt_level,
        lambda mod: mod._with({own: _changed(f, *steps) for own, f in mod._functions.items()}),
    )


def InferType() -> Pass:
    return _pass("InferType", 0, _infer)


def InferTypeLocal(expr: Expr) -> Type:
    return expr.checked_type


def FoldConstant(fold_qnn: bool = False) -> Pass:
    return _each_function("FoldConstant", 2, ir.fold_constants)


def DeadCodeElimination(
    inline_once: bool | Sequence[str] | None = False, ignore_impurity: bool = False
) -> Pass:
    """Relax passes the names of its entry functions here, which all stay."""
    return _each_function(
        "DeadCodeElimination", 1, ir.remove_dead_code, *[ir.inline_bindings] * (inline_once is True)
    )


def EliminateCommonSubexpr(fskip: Callable[[Expr], bool] | None = None) -> Pass:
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


def BindParams(func_name: str, params: Mapping[str, ArrayLike] | Mapping[Var, ArrayLike]) -> Pass:
    named = {key.name_hint if isinstance(key, Var) else key: value for key, value in params.items()}

    def change(mod: IRModule) -> IRModule:
        function = mod._function(func_name)
        if unknown := named.keys() - {param.name_hint for param in function.params}:
            raise InvalidValueError(f"{func_name} has no parameter {min(unknown)!r}")
        mod[func_name] = bind_params_by_name(function, named)
        return mod

    return _pass("BindParams", 0, change)


def DecomposeOpsForInference(func_name: str | None = None) -> Pass:
    """Batch norms then use their moving statistics, whatever their `training` says."""

    def for_inference(call: ir.OpCall) -> ir.OpCall:
        is_norm = call.op == "relax.nn.batch_norm"
        return ir.OpCall(call.op, call.args, dict(call.attrs) | {"training": False}) if is_norm else call

    def change(mod: IRModule) -> IRModule:
        for name in [func_name] if func_name else list(mod._functions):
            mod[name] = _changed(mod._function(name), lambda node: ir.rewrite(node, for_inference, ir.OpCall))
        return _infer(mod)

    return _pass("DecomposeOpsForInference", 0, change)


def LegalizeOps(
    customize_legalize_map: Mapping[str, object] | None = None, *_args: object, **_options: object
) -> Pass:
    refuse_options("LegalizeOps", customize_legalize_map=customize_legalize_map)
    return _pass("LegalizeOps", 0, _infer)


def _left_to_building(name: str) -> Callable[..., Pass]:
    """For work that the compiler does by itself when it builds. The pass only infers types."""
    return lambda *_args, **_options: _pass(name, 0, _infer)


AlterOpLayout = _left_to_building("AlterOpLayout")
AnnotateTIROpPattern = _left_to_building("AnnotateTIROpPattern")
BackwardFoldScaleAxis = _left_to_building("BackwardFoldScaleAxis")
CanonicalizeBindings = _left_to_building("CanonicalizeBindings")
CanonicalizeCast = _left_to_building("CanonicalizeCast")
CanonicalizeOps = _left_to_building("CanonicalizeOps")
ConvertLayout = _left_to_building("ConvertLayout")
DynamicToStatic = _left_to_building("DynamicToStatic")
FoldExplicitPadding = _left_to_building("FoldExplicitPadding")
FoldScaleAxis = _left_to_building("FoldScaleAxis")
ForwardFoldScaleAxis = _left_to_building("ForwardFoldScaleAxis")
FuseOps = _left_to_building("FuseOps")
FuseTIR = _left_to_building("FuseTIR")
Inline = _left_to_building("Inline")
LambdaLift = _left_to_building("LambdaLift")
Legalize = _left_to_building("Legalize")
PartialEvaluate = _left_to_building("PartialEvaluate")
SimplifyExpr = _left_to_building("SimplifyExpr")
SimplifyInference = _left_to_building("SimplifyInference")
ToBasicBlockNormalForm = _left_to_building("ToBasicBlockNormalForm")
ToNonDataflow = _left_to_building("ToNonDataflow")


def get_pipeline(name: str = "zero", **_options: object) -> Pass:
    """The options say how to tune, which changes no result."""
    if name == "static_shape_tuning":
        return DecomposeOpsForInference()
    if name not in ("zero", "default", "default_build"):
        raise InvalidValueError(
            f"there is no pipeline {name!r}; there are zero, default and static_shape_tuning"
        )
    return _pass(name, 0, _infer)


def _default_pipeline(target: TargetLike) -> Pass:
    return get_pipeline("default")
