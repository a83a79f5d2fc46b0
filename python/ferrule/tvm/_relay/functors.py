"""Classes that users derive from to walk or rewrite expressions."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from ferrule import ir
from ferrule._arguments import type_name
from ferrule._errors import UnsupportedError
from ferrule.tvm import _expressions as e
from ferrule.tvm import _patterns as p
from ferrule.tvm._expressions import Constructor
from ferrule.tvm._views import view

_Visited: TypeAlias = e.Expr | e.Op | Constructor

_METHODS: dict[type, str] = {
    e.Function: "visit_function",
    e.Call: "visit_call",
    e.Let: "visit_let",
    e.Var: "visit_var",
    e.GlobalVar: "visit_global_var",
    e.If: "visit_if",
    e.Tuple: "visit_tuple",
    e.TupleGetItem: "visit_tuple_getitem",
    e.Constant: "visit_constant",
    e.Op: "visit_op",
    e.RefCreate: "visit_ref_create",
    e.RefRead: "visit_ref_read",
    e.RefWrite: "visit_ref_write",
    Constructor: "visit_constructor",
    p.Match: "visit_match",
}


class ExprFunctor:
    """`visit` calls the method for an expression's class, once for each expression."""

    def __init__(self) -> None:
        self.memo_map: dict[_Visited, object] = {}

    def visit(self, expr: _Visited) -> Any:
        if expr not in self.memo_map:
            name = next((name for kind, name in _METHODS.items() if isinstance(expr, kind)), "visit_other")
            if not hasattr(self, name):
                raise UnsupportedError(f"{type_name(self)} has no method {name}")
            self.memo_map[expr] = getattr(self, name)(expr)
        return self.memo_map[expr]

    def _leaf(self, expr: _Visited) -> _Visited:
        return expr


class ExprMutator(ExprFunctor):
    visit_var = visit_global_var = visit_constant = visit_op = visit_constructor = ExprFunctor._leaf

    def visit_other(self, expr: e.Expr) -> e.Expr:
        """For the nodes of an imported model that Relay has no name for."""
        node = expr._node
        if isinstance(node, ir.Narrow):
            return e.Expr._of(ir.Narrow(e.node_of(self.visit(view(node.value, expr._scope))), node.type))
        if isinstance(node, ir.Array):
            return e.Expr._of(ir.Array(map(e.node_of, self._all(*view(node.items, expr._scope)))))
        return expr

    def _all(self, *parts: _Visited) -> list[Any]:
        return [self.visit(part) for part in parts]

    def visit_function(self, fn: e.Function) -> e.Expr:
        return e.Function(self._all(*fn.params), self.visit(fn.body), fn.ret_type, fn.type_params, fn.attrs)

    def visit_call(self, call: e.Call) -> e.Expr:
        return e.Call(self.visit(call.op), self._all(*call.args), call.attrs)

    def visit_let(self, let: e.Let) -> e.Expr:
        return e.Let(*self._all(let.var, let.value, let.body))

    def visit_if(self, ite: e.If) -> e.Expr:
        return e.If(*self._all(ite.cond, ite.true_branch, ite.false_branch))

    def visit_tuple(self, tup: e.Tuple) -> e.Expr:
        return e.Tuple(self._all(*tup.fields))

    def visit_tuple_getitem(self, op: e.TupleGetItem) -> e.Expr:
        return e.TupleGetItem(self.visit(op.tuple_value), op.index)

    def visit_ref_create(self, r: e.RefCreate) -> e.Expr:
        return e.RefCreate(self.visit(r.value))

    def visit_ref_read(self, r: e.RefRead) -> e.Expr:
        return e.RefRead(self.visit(r.ref))

    def visit_ref_write(self, r: e.RefWrite) -> e.Expr:
        return e.RefWrite(*self._all(r.ref, r.value))

    def visit_match(self, m: p.Match) -> e.Expr:
        return p.Match(
            self.visit(m.data), [p.Clause(c.lhs, self.visit(c.rhs)) for c in m.clauses], m.complete
        )


def _visiting(parts: Callable[[Any], Iterable[_Visited]]) -> Callable[[ExprFunctor, _Visited], None]:
    def method(self: ExprFunctor, expr: _Visited) -> None:
        for part in parts(expr):
            self.visit(part)

    return method


class ExprVisitor(ExprFunctor):
    visit_var = visit_global_var = visit_constant = visit_op = visit_constructor = _visiting(lambda _: ())
    visit_function = _visiting(lambda fn: [*fn.params, fn.body])
    visit_call = _visiting(lambda call: [call.op, *call.args])
    visit_let = _visiting(lambda let: [let.var, let.value, let.body])
    visit_if = _visiting(lambda ite: [ite.cond, ite.true_branch, ite.false_branch])
    visit_tuple = _visiting(lambda tup: tup.fields)
    visit_tuple_getitem = _visiting(lambda item: [item.tuple_value])
    visit_ref_create = _visiting(lambda r: [r.value])
    visit_ref_read = _visiting(lambda r: [r.ref])
    visit_ref_write = _visiting(lambda r: [r.ref, r.value])
    visit_match = _visiting(lambda m: [m.data, *(clause.rhs for clause in m.clauses)])
    visit_other = _visiting(lambda other: view(ir.walk(other._node, ir.Expr)[:-1], other._scope))
