"""Evaluates a script's expressions. Python does it, once what it cannot overload has become calls."""

import ast
import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrule.te import _functions
from ferrule.te._expr import Expr, apply, const, is_scalar, known_value
from ferrule.te._tensor import Tensor, compute


def is_dynamic(value: object) -> bool:
    return isinstance(value, Expr) and known_value(value) is None


def _choose(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if is_dynamic(condition):
        return _functions.if_then_else(condition, then(), otherwise())
    return then() if condition else otherwise()


def _both(first: Any, rest: Callable[[], Any]) -> Any:
    return _choose(first, rest, lambda: False if is_dynamic(first) and first.dtype == bool else first)


def _either(first: Any, rest: Callable[[], Any]) -> Any:
    return _choose(first, lambda: True if is_dynamic(first) and first.dtype == bool else first, rest)


def _negate(value: Any) -> Any:
    return ~value.astype(bool) if isinstance(value, Expr) else not value


@functools.lru_cache(maxsize=64, typed=True)
def _table(_spelling: str, *items: Any) -> Tensor:
    """The spelling is part of the cache's key, since 0.0 equals -0.0."""

    def pick(i: Expr, begin: int, end: int) -> Any:
        middle = (begin + end) // 2
        if end - begin == 1:
            return items[begin]
        return _functions.select(i < middle, pick(i, begin, middle), pick(i, middle, end))

    made: Tensor = compute(len(items), lambda i: pick(i, 0, len(items)), "table")
    return made


def table(*items: Any) -> Tensor:
    """A vector of these numbers."""
    return _table(repr(items), *items)


def _subscript(container: Any, index: Any) -> Any:
    if not isinstance(index, Expr) or not isinstance(container, tuple | list | np.ndarray):
        return container[index]
    return table(*container)[index] if is_dynamic(index) else container[known_value(index)]  # type: ignore[index]


def _to_integer(rounding: Callable[[Any], Any]) -> Callable[[Expr], Any]:
    return lambda x: rounding(x).astype("int64")


_ON_EXPRESSIONS: dict[Any, Callable[..., Any]] = {
    min: lambda *x: functools.reduce(_functions.minimum, x),
    max: lambda *x: functools.reduce(_functions.maximum, x),
    bool: lambda x: x.astype(bool),
    int: lambda x: x.astype("int64"),
    float: lambda x: x.astype("float64" if x.dtype == np.float64 else "float32"),
    round: _to_integer(_functions.round),
    math.floor: _to_integer(_functions.floor),
    math.ceil: _to_integer(_functions.ceil),
    math.fabs: _functions.abs,
    math.pow: functools.partial(apply, "pow"),
}


def _call(function: Any, *args: Any, **keywords: Any) -> Any:
    if function is len and isinstance(args[0], Tensor):
        return args[0].shape[0]
    if any(isinstance(x, Expr) for x in args) and all(map(is_scalar, args)):
        name = getattr(function, "__name__", "")
        if isinstance(function, type) and issubclass(function, np.generic):
            return const(args[0], function)
        if function in _ON_EXPRESSIONS:
            function = _ON_EXPRESSIONS[function]
        elif function in (getattr(math, name, None), getattr(np, name, None)):
            function = getattr(_functions, name, function)
    return function(*args, **keywords)


_HELPERS = {f"${f.__name__}": f for f in (_choose, _both, _either, _negate, _subscript, _call)}


def _helper(function: Callable[..., Any], *args: ast.expr, keywords: Any = ()) -> ast.Call:
    return ast.Call(ast.Name(f"${function.__name__}", ast.Load()), list(args), list(keywords))


def _deferred(node: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)


class _Overloads(ast.NodeTransformer):
    def visit(self, node: Any) -> Any:
        match self.generic_visit(node):
            case ast.IfExp(test, then, otherwise):
                return _helper(_choose, test, _deferred(then), _deferred(otherwise))
            case ast.BoolOp(op, values):
                return self._chain(_both if isinstance(op, ast.And) else _either, values)
            case ast.UnaryOp(ast.Not(), operand):
                return _helper(_negate, operand)
            case ast.Compare(left, ops, rights):
                sides = zip([left, *rights], ops, rights, strict=False)
                return self._chain(_both, [ast.Compare(a, [op], [b]) for a, op, b in sides])
            case ast.Subscript(container, index) if not isinstance(index, ast.Slice):
                return _helper(_subscript, container, index)
            case ast.Call(function, args, keywords):
                return _helper(_call, function, *args, keywords=keywords)
        return node

    @staticmethod
    def _chain(join: Callable[..., Any], values: list[Any]) -> Any:
        return functools.reduce(lambda rest, first: _helper(join, first, _deferred(rest)), reversed(values))


def evaluate(node: ast.expr, names: dict[str, Any]) -> Any:
    tree = ast.fix_missing_locations(ast.Expression(_Overloads().visit(copy.deepcopy(node))))
    return eval(compile(tree, "<te.script>", "eval"), names | _HELPERS)
