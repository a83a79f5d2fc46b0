"""Classes that users derive from to walk or rewrite Relax, a binding at a time."""

from typing import Any, TypeVar

from ferrule._arguments import type_name
from ferrule._errors import UnsupportedError
from ferrule.tvm import _expressions as relay
from ferrule.tvm._module import IRModule
from ferrule.tvm._relax import expressions as relax
from ferrule.tvm._relax.builder import BlockBuilder, _Frame
from ferrule.tvm._relax.types import ShapeExpr

_Class = TypeVar("_Class", bound=type)

# A subclass comes before its base.
_METHODS: dict[type, str] = {
    relay.Function: "visit_function_",
    relax.SeqExpr: "visit_seq_expr_",
    relay.Call: "visit_call_",
    relax.DataflowVar: "visit_dataflow_var_",
    relay.Var: "visit_var_",
    relay.GlobalVar: "visit_global_var_",
    relay.If: "visit_if_",
    relay.Tuple: "visit_tuple_",
    relay.TupleGetItem: "visit_tuple_getitem_",
    relay.Constant: "visit_constant_",
    relay.Op: "visit_op_",
    ShapeExpr: "visit_shape_expr_",
    relax.MatchCast: "visit_match_cast_",
    relax.VarBinding: "visit_var_binding_",
    relax.DataflowBlock: "visit_dataflow_block_",
    relax.BindingBlock: "visit_binding_block_",
}


def _method_for(node: object) -> str:
    for kind, name in _METHODS.items():
        if isinstance(node, kind):
            return name
    raise UnsupportedError(f"Relax has no way to visit a {type_name(node)}")


def checked(cls: _Class) -> _Class:
    """The decorator of both kinds. It refuses a method that would never be called."""
    for name in vars(cls):
        if name.startswith("visit_") and name.endswith("_") and name not in _METHODS.values():
            raise UnsupportedError(f"{cls.__name__}: {name} is not offered by Ferrule")
    return cls


class _Functor:
    def _dispatch(self, node: object) -> Any:
        return getattr(self, _method_for(node))(node)

    visit_expr = visit_binding = visit_binding_block = _dispatch

    def _leaf(self, expr: relay.Expr) -> relay.Expr:
        return expr

    visit_var_ = visit_dataflow_var_ = visit_global_var_ = _leaf
    visit_constant_ = visit_op_ = visit_shape_expr_ = _leaf

    def _all(self, *parts: object) -> list[Any]:
        return [self.visit_expr(part) for part in parts]

    def visit_binding_block_(self, block: relax.BindingBlock) -> None:
        for binding in block.bindings:
            self.visit_binding(binding)

    visit_dataflow_block_ = visit_binding_block_


class PyExprVisitor(_Functor):
    def visit_function_(self, op: relay.Function) -> None:
        self._all(op.body)

    def visit_seq_expr_(self, op: relax.SeqExpr) -> None:
        for block in op.blocks:
            self.visit_binding_block(block)
        self._all(op.body)

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        self._all(binding.value)

    visit_match_cast_ = visit_var_binding_

    def visit_call_(self, op: relay.Call) -> None:
        self._all(op.op, *op.args)

    def visit_if_(self, op: relay.If) -> None:
        self._all(op.cond, op.true_branch, op.false_branch)

    def visit_tuple_(self, op: relay.Tuple) -> None:
        self._all(*op.fields)

    def visit_tuple_getitem_(self, op: relay.TupleGetItem) -> None:
        self._all(op.tuple_value)


class PyExprMutator(_Functor):
    """It emits each binding again into `builder_`, with a new variable of the new value's type."""

    def __init__(self, mod: IRModule | None = None) -> None:
        self.builder_ = BlockBuilder(mod)
        self._remapped: dict[relay.Expr, relay.Var] = {}

    def set_var_remap(self, vid: relay.Var, var: relay.Var) -> None:
        self._remapped[vid] = var

    def get_var_remap(self, vid: relay.Expr) -> relay.Expr:
        return self._remapped.get(vid, vid)

    def _variable(self, expr: relay.Expr) -> relay.Expr:
        return self.get_var_remap(expr)

    visit_var_ = visit_dataflow_var_ = _variable

    def lookup_binding(self, var: relay.Var) -> relay.Expr | None:
        return self.builder_.lookup_binding(self._remapped.get(var, var))

    def visit_expr_post_order(self, expr: relay.Expr) -> Any:
        """Rewrites its parts, and not itself."""
        return getattr(PyExprMutator, _method_for(expr))(self, expr)

    def _scope(self, expr: relay.Expr) -> relay.Expr:
        with self.builder_._frame(_Frame()):
            return self.builder_._sequence(self.visit_expr(expr))

    def visit_function_(self, op: relay.Function) -> relay.Expr:
        return relax.Function(op.params, self._scope(op.body), attrs=op.attrs)

    def visit_seq_expr_(self, op: relax.SeqExpr) -> relay.Expr:
        """Its bindings join those of the function or the arm that it is in."""
        for block in op.blocks:
            self.visit_binding_block(block)
        result: relay.Expr = self.visit_expr(op.body)
        return result

    def visit_dataflow_block_(self, block: relax.BindingBlock) -> None:
        with self.builder_.dataflow():
            _Functor.visit_binding_block_(self, block)

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        var, value = binding.var, self.visit_expr(binding.value)
        self._remapped[var] = self.builder_._bind(value, var.name_hint, isinstance(var, relax.DataflowVar))

    def visit_match_cast_(self, binding: relax.MatchCast) -> None:
        value = self.visit_expr(binding.value)
        self._remapped[binding.var] = self.builder_.match_cast(value, binding.ty, binding.var.name_hint)

    def visit_call_(self, op: relay.Call) -> relay.Expr:
        return relay.Call(self.visit_expr(op.op), self._all(*op.args), op.attrs)

    def visit_if_(self, op: relay.If) -> relay.Expr:
        return relay.If(self.visit_expr(op.cond), self._scope(op.true_branch), self._scope(op.false_branch))

    def visit_tuple_(self, op: relay.Tuple) -> relay.Expr:
        return relay.Tuple(self._all(*op.fields))

    def visit_tuple_getitem_(self, op: relay.TupleGetItem) -> relay.Expr:
        return relay.TupleGetItem(self.visit_expr(op.tuple_value), op.index)
