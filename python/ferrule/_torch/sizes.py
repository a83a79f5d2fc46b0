"""Python's arithmetic on the numbers in a graph, which may be symbolic."""

import ast
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from ferrule import ir
from ferrule._errors import UnsupportedError

Size: TypeAlias = int | ir.Scalar
Number: TypeAlias = float | ir.Scalar

# PyTorch writes "no limit" as a number near 2**63, on which arithmetic would overflow.
BEYOND_ANY_SIZE = 2**60


def kind_of(number: Number) -> str:
    """`b`, `i` or `f`, as numpy has them."""
    if isinstance(number, ir.Scalar):
        return number.dtype.kind
    return "b" if isinstance(number, bool) else "i" if isinstance(number, int) else "f"


def equal(a: Number, b: Number) -> Any:
    return _apply("eq", a, b)


def least(*numbers: Number) -> Any:
    return functools.reduce(functools.partial(_apply, "min"), numbers)


def greatest(*numbers: Number) -> Any:
    return functools.reduce(functools.partial(_apply, "max"), numbers)


def choose(condition: Any, a: Number, b: Number) -> Any:
    return ir.scalar("select", condition, *_promoted(a, b))


def negation(condition: Any) -> Any:
    return ir.scalar("not", condition)


def as_float(number: Number) -> Any:
    return ir.scalar("f64", number)


def as_int(number: Number) -> Any:
    return ir.scalar("i64", number)


def quotient(a: Number, b: Number) -> Any:
    return ir.scalar("div", as_float(a), as_float(b))


def _promoted(*numbers: Number) -> list[Any]:
    return list(map(as_float if "f" in map(kind_of, numbers) else as_int, numbers))


def _apply(name: str, *numbers: Number) -> Any:
    return ir.scalar(name, *_promoted(*numbers))


def _rounded(name: str, number: Number) -> Any:
    return as_int(ir.scalar(name, number) if kind_of(number) == "f" else number)


def _floor_divide(a: Number, b: Number) -> Any:
    if "f" in (kind_of(a), kind_of(b)):
        return ir.scalar("floor", quotient(a, b))
    return _apply("floordiv", a, b)


def _remainder(a: Number, b: Number) -> Any:
    if "f" in (kind_of(a), kind_of(b)):
        return _apply("sub", a, _apply("mul", _floor_divide(a, b), b))
    return _apply("floormod", a, b)


def _power(base: Number, exponent: Number) -> Any:
    if isinstance(exponent, int) and 0 <= exponent < 64:
        return math.prod([base] * exponent)
    result = ir.scalar("pow", as_float(base), as_float(exponent))
    return result if "f" in (kind_of(base), kind_of(exponent)) else _rounded("round", result)


def _on_floats(name: str) -> Callable[[Number], Any]:
    return lambda number: ir.scalar(name, as_float(number))


_ELEMENTARY = "sqrt sin cos tan asin acos atan sinh cosh tanh"

# By the name of the Python function, without underscores around it or `sym_` before it.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_apply, name) for name in ("add", "sub", "mul", "neg", "eq", "lt", "le")},
    **{name: functools.partial(ir.scalar, name) for name in ("and", "or", "xor", "not")},
    **{name: functools.partial(_rounded, name) for name in ("floor", "ceil", "round")},
    **{name: _on_floats(name) for name in _ELEMENTARY.split()},
    "abs": lambda a: greatest(a, _apply("neg", a)),
    "float": as_float,
    "floordiv": _floor_divide,
    "ge": lambda a, b: _apply("le", b, a),
    "gt": lambda a, b: _apply("lt", b, a),
    "int": as_int,
    "ite": choose,
    "log2": lambda a: quotient(ir.scalar("log", as_float(a)), math.log(2)),
    "lshift": lambda a, b: a * _power(2, b),
    "max": greatest,
    "min": least,
    "mod": _remainder,
    "ne": lambda a, b: negation(equal(a, b)),
    "pos": lambda a: a,
    "pow": _power,
    "rshift": lambda a, b: a // _power(2, b),
    "sum": lambda *terms: sum(terms[0] if isinstance(terms[0], list | tuple) else terms),
    "truediv": quotient,
    "trunc": as_int,
}

_SYNTAX = {
    "Div": "truediv",
    "GtE": "ge",
    "LtE": "le",
    "Mult": "mul",
    "NotEq": "ne",
    "USub": "neg",
}


def function_name(spelling: str) -> str:
    """The key in `FUNCTIONS`."""
    return spelling.strip("_").removeprefix("sym_")


def evaluate(formula: str, symbols: Mapping[str, Number]) -> Any:
    """The value of a formula as PyTorch prints it. Raises `KeyError` for a symbol that has none."""

    def apply(name: str, *operands: ast.expr) -> Any:
        if name not in FUNCTIONS:
            raise UnsupportedError(f"the function {name} is not supported in a size, as in {formula}")
        return FUNCTIONS[name](*map(visit, operands))

    def name_of(operator: ast.AST) -> str:
        return _SYNTAX.get(type(operator).__name__, type(operator).__name__.lower())

    def visit(part: ast.expr) -> Any:
        match part:
            case ast.Constant(int(value)) if value > BEYOND_ANY_SIZE:
                return BEYOND_ANY_SIZE
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return symbols[name]
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return apply(name_of(operator), left, right)
            case ast.UnaryOp(operator, operand):
                return apply(name_of(operator), operand)
            case ast.BoolOp(operator, operands):
                return functools.reduce(FUNCTIONS[name_of(operator)], map(visit, operands))
            case ast.IfExp(condition, a, b):
                return apply("ite", condition, a, b)
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), operands):
                return apply(function_name(name), *operands)
        raise UnsupportedError(f"{ast.unparse(part)} is not supported in a size, as in {formula}")

    return visit(ast.parse(formula, mode="eval").body)
