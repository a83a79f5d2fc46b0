"""Functions of scalars. On plain numbers they give plain numbers, so a script also runs as Python."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrule.te._expr import Expr, apply, const


def _function(name: str, on_numbers: Callable[..., Any]) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        if not _are_numbers(operands):
            return apply(name, *operands)
        result = on_numbers(*operands)
        return np.asarray(result).item() if {type(x) for x in operands} <= {bool, int, float} else result

    function.__name__ = function.__qualname__ = name
    return function


def _are_numbers(operands: tuple[Any, ...]) -> bool:
    return not [x for x in operands if not isinstance(x, int | float | np.generic)]


abs = _function("abs", np.abs)
floor, ceil, round = _function("floor", np.floor), _function("ceil", np.ceil), _function("round", np.rint)
sqrt, exp, log = _function("sqrt", np.sqrt), _function("exp", np.exp), _function("log", np.log)
expm1, log1p, erf = _function("expm1", np.expm1), _function("log1p", np.log1p), _function("erf", math.erf)
sin, cos, tan = _function("sin", np.sin), _function("cos", np.cos), _function("tan", np.tan)
asin, acos, atan = _function("asin", np.arcsin), _function("acos", np.arccos), _function("atan", np.arctan)
sinh, cosh, tanh = _function("sinh", np.sinh), _function("cosh", np.cosh), _function("tanh", np.tanh)
asinh, acosh = _function("asinh", np.arcsinh), _function("acosh", np.arccosh)
atanh, atan2 = _function("atanh", np.arctanh), _function("atan2", np.arctan2)
minimum, maximum = _function("min", np.minimum), _function("max", np.maximum)


def sigmoid(x: Any) -> Any:
    return 1 / (1 + exp(-x))


def isnan(x: Any) -> Any:
    return x != x


def _choice(name: str, condition: Any, a: Any, b: Any) -> Any:
    if _are_numbers((condition, a, b)):
        return a if condition else b
    return apply(name, condition, a, b)


def select(condition: Any, a: Any, b: Any) -> Any:
    """Evaluates both `a` and `b`, so neither may read out of range."""
    return _choice("select", condition, a, b)


def if_then_else(condition: Any, a: Any, b: Any) -> Any:
    """Reads no tensor for the choice that is not taken."""
    return _choice("if", condition, a, b)


def _truths(conditions: tuple[Any, ...]) -> list[Any]:
    return [x.astype(bool) if isinstance(x, Expr) else const(x, bool) for x in conditions]


def all(*conditions: Any) -> Expr:
    return functools.reduce(operator.and_, _truths(conditions), const(True))


def any(*conditions: Any) -> Expr:
    return functools.reduce(operator.or_, _truths(conditions), const(False))
