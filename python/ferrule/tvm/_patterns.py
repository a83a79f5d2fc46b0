"""Relay's patterns, and `Match`."""

import functools
from collections.abc import Iterable
from typing import Any

from ferrule import ir
from ferrule.tvm._base import Node
from ferrule.tvm._containers import Array, as_array
from ferrule.tvm._expressions import Constructor, Expr, ExprLike, Var, as_expr, node_of
from ferrule.tvm._views import Scope, View, part, unwrapper, view


class Pattern(View):
    pass


_node_of_pattern = unwrapper(Pattern, "a pattern")


def _pattern(node: ir.Node, scope: Scope) -> Pattern:
    return PatternVar(view(node, scope)) if isinstance(node, ir.Var) else view(node, scope)


def _parts(name: str) -> Any:
    return functools.cached_property(
        lambda self: Array(_pattern(x, self._scope) for x in getattr(self._node, name))
    )


class PatternWildcard(Pattern, of=ir.WildcardPattern):
    def __init__(self) -> None:
        self._hold(ir.WildcardPattern())


class PatternVar(Pattern):
    def __init__(self, var: Var) -> None:
        self._hold(node_of(var), var=var)


class PatternTuple(Pattern, of=ir.TuplePattern):
    patterns: Array[Pattern] = _parts("items")

    def __init__(self, patterns: Iterable[Pattern] | None = None) -> None:
        self._hold(ir.TuplePattern(map(_node_of_pattern, as_array(patterns))))


class PatternConstructor(Pattern, of=ir.ConstructorPattern):
    patterns: Array[Pattern] = _parts("args")

    def __init__(self, constructor: Constructor, patterns: Iterable[Pattern] | None = None) -> None:
        node = ir.ConstructorPattern(constructor.name_hint, map(_node_of_pattern, as_array(patterns)))
        self._hold(node, constructor=constructor)

    @functools.cached_property
    def constructor(self) -> Constructor:
        return Constructor._find(self._node.constructor)


class Clause(Node):
    def __init__(self, lhs: Pattern, rhs: ExprLike) -> None:
        self.lhs, self.rhs = lhs, as_expr(rhs)


class Match(Expr, of=ir.Match):
    data: Expr = part("value")

    def __init__(self, data: ExprLike, clauses: Iterable[Clause], complete: bool = True) -> None:
        clauses = as_array(clauses)
        pairs = [(_node_of_pattern(clause.lhs), node_of(clause.rhs)) for clause in clauses]
        self._hold(ir.Match(node_of(data), pairs, partial=not complete), data=as_expr(data), clauses=clauses)

    @functools.cached_property
    def clauses(self) -> Array[Clause]:
        return Array(
            Clause(_pattern(x, self._scope), view(body, self._scope)) for x, body in self._node.clauses
        )

    @property
    def complete(self) -> bool:
        return not self._node.partial
