"""Questions about expressions and types."""

import enum
from collections.abc import Callable
from typing import Any

from ferrule import ir
from ferrule._errors import InvalidTypeError
from ferrule.tvm import _types as types
from ferrule.tvm._containers import Array
from ferrule.tvm._expressions import Expr, ExprLike, GlobalVar, Op, TypeData, Var, as_expr, node_of
from ferrule.tvm._json import structural_equal
from ferrule.tvm._module import IRModule
from ferrule.tvm._views import View, view


def alpha_equal(lhs: object, rhs: object) -> bool:
    return structural_equal(lhs, rhs)


def graph_equal(lhs: object, rhs: object) -> bool:
    """Free variables pair up."""
    return structural_equal(lhs, rhs, map_free_vars=True)


def assert_alpha_equal(lhs: object, rhs: object) -> None:
    assert alpha_equal(lhs, rhs), f"these differ:\n{lhs}\nand\n{rhs}"


def assert_graph_equal(lhs: object, rhs: object) -> None:
    assert graph_equal(lhs, rhs), f"these differ:\n{lhs}\nand\n{rhs}"


def check_kind(t: types.Type | TypeData, mod: IRModule | None = None) -> types.Kind:
    if isinstance(t, types.GlobalTypeVar):
        return types.Kind(t.kind)
    if isinstance(t, types.TypeCall | TypeData):
        handle = t.func if isinstance(t, types.TypeCall) else t.header
        if not isinstance(handle, types.GlobalTypeVar) or handle.kind != types.Kind.AdtHandle:
            raise InvalidTypeError(f"{handle} does not stand for a data type")
    kind = ir.check_kind(t._node, None if mod is None else mod._node)
    return types.Kind.TypeData if isinstance(t, TypeData) else types.Kind[kind]


def _variables(root: View, kind: type[ir.Node], free: bool, bound: bool) -> Array[Any]:
    found = ir.free_variables(root._node)
    open_ones = {*found.values, *found.types}
    chosen = (x for x in ir.walk(root._node, kind) if (free if x in open_ones else bound))
    return Array(
        view(x, root._scope) for x in chosen if kind is ir.Var or x.name != types.IncompleteType.NAME
    )


def free_vars(expr: ExprLike) -> Array[Var]:
    return _variables(as_expr(expr), ir.Var, free=True, bound=False)


def bound_vars(expr: ExprLike) -> Array[Var]:
    return _variables(as_expr(expr), ir.Var, free=False, bound=True)


def all_vars(expr: ExprLike) -> Array[Var]:
    return _variables(as_expr(expr), ir.Var, free=True, bound=True)


def free_type_vars(expr: View, mod: IRModule | None = None) -> Array[types.TypeVar]:
    return _variables(expr, ir.TypeVar, free=True, bound=False)


def bound_type_vars(expr: View, mod: IRModule | None = None) -> Array[types.TypeVar]:
    return _variables(expr, ir.TypeVar, free=False, bound=True)


def all_type_vars(expr: View, mod: IRModule | None = None) -> Array[types.TypeVar]:
    return _variables(expr, ir.TypeVar, free=True, bound=True)


def all_global_vars(expr: Expr) -> Array[GlobalVar]:
    return Array(dict.fromkeys(view(ir.walk(node_of(expr), ir.Global), expr._scope)))


def all_dtypes(expr: View) -> set[str]:
    found = ir.walk(expr._node, (ir.TensorType, ir.Constant))
    return {str(x.value.dtype if isinstance(x, ir.Constant) else x.dtype) for x in found}


def well_formed(expr: Expr | IRModule, check_struct_info: bool = True) -> bool:
    """Whether each variable is bound at most once. In a module, each must also be bound, and well typed."""
    if isinstance(expr._node, ir.Module):
        try:
            expr._node.check()
        except (TypeError, ValueError):
            return False
        return all(well_formed(function) for function in expr._functions.values())
    binders: list[ir.Var] = []
    for node in ir.walk(expr._node, (ir.Function, ir.Let, ir.Match)):
        pairs = (
            node.bindings if isinstance(node, ir.Let) else node.clauses if isinstance(node, ir.Match) else ()
        )
        patterns = node.params if isinstance(node, ir.Function) else [x for x, _ in pairs if x is not None]
        binders += [
            var
            for pattern in patterns
            for var in ([pattern] if isinstance(pattern, ir.Var) else ir.walk(pattern, ir.Var))
        ]
    return len(set(binders)) == len(binders)


def check_constant(expr: ExprLike) -> bool:
    return all(isinstance(node, ir.Constant | ir.Tuple) for node in ir.walk(node_of(expr), ir.Expr))


def post_order_visit(expr: Expr, fvisit: Callable[[Expr | Op], object]) -> None:
    seen = set()
    for part in view(ir.walk(node_of(expr), ir.Expr), expr._scope):
        if isinstance(part._node, ir.OpCall) and part.op not in seen:
            seen.add(part.op)
            fvisit(part.op)
        fvisit(part)


def list_op_freqs(mod: IRModule) -> dict[str, int]:
    names = [Op(call.op).name for call in ir.walk(mod._function(mod._entry)._node, ir.OpCall)]
    return {name: names.count(name) for name in names}


_FEATURES: dict[str, type[ir.Node] | tuple[type[ir.Node], ...]] = {
    "fVar": ir.Var,
    "fGlobalVar": ir.Global,
    "fConstant": ir.Constant,
    "fTuple": ir.Tuple,
    "fTupleGetItem": ir.Project,
    "fFunction": ir.Function,
    "fOp": ir.OpCall,
    "fCall": (ir.OpCall, ir.Call, ir.Construct),
    "fLet": ir.Let,
    "fIf": ir.If,
    "fRefCreate": ir.RefNew,
    "fRefRead": ir.RefRead,
    "fRefWrite": ir.RefWrite,
    "fConstructor": (ir.Construct, ir.ConstructorPattern),
    "fMatch": ir.Match,
}
Feature: Any = enum.IntEnum("Feature", [*_FEATURES, "fGraph", "fLetRec"], start=0, module=__name__)  # type: ignore[misc]


def detect_feature(a: Expr | IRModule, b: Expr | IRModule | None = None) -> set[enum.IntEnum]:
    found = set()
    for root in (x._node for x in (a, b) if x is not None):
        found |= {name for name, classes in _FEATURES.items() if ir.walk(root, classes)}
        closures = (
            pair for let in ir.walk(root, ir.Let) for pair in let.bindings if isinstance(pair[1], ir.Function)
        )
        if any(var in ir.walk(closure, ir.Var) for var, closure in closures):
            found.add("fLetRec")
        uses = [x for call in ir.walk(root, (ir.OpCall, ir.Call, ir.Construct)) for x in call.args]
        steps = [x for x in uses if not isinstance(x, ir.Var | ir.Global | ir.Constant)]
        if len(set(steps)) < len(steps):
            found.add("fGraph")
    return {Feature[name] for name in found}
