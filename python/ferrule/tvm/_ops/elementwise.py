"""Operators that work on each element alone. The tables serve Relax and TOPI too."""

from collections.abc import Callable

import numpy as np

from ferrule import ir, ops
from ferrule.tvm._operator import Operand, PlainOperator, operator
from ferrule.tvm._ops import common
from ferrule.tvm._ops.common import Amount, dtype_of, is_float, scalar, truth


def _rounding(core: Callable[..., ir.Expr]) -> Callable[..., ir.Expr]:
    return lambda x: core(x) if is_float(x) else x


def _on_bools_too(core: Callable[..., ir.Expr], logical: Callable[..., ir.Expr]) -> Callable[..., ir.Expr]:
    return lambda a, b: logical(a, b) if dtype_of(a) == dtype_of(b) == "bool" else core(a, b)


_SAME = (
    "abs acos acosh asin asinh atan atanh cos cosh erf exp isfinite isinf isnan log log2 log10 rsqrt "
    "sigmoid sign sin sinh sqrt tan tanh"
)
UNARY: dict[str, Callable[..., ir.Expr]] = {name: getattr(ops, name) for name in _SAME.split()} | {
    "negative": ops.neg,
    "floor": _rounding(ops.floor),
    "ceil": _rounding(ops.ceil),
    "trunc": _rounding(ops.trunc),
    "round": _rounding(ops.round_away),
    "logical_not": lambda x: ~truth(x),
    "bitwise_not": ops.not_,
    "copy": lambda x: x,
    "fast_exp": ops.exp,
    "fast_erf": ops.erf,
    "fast_tanh": ops.tanh,
}
BINARY: dict[str, Callable[..., ir.Expr]] = {
    "add": _on_bools_too(ops.add, ops.or_),
    "subtract": ops.sub,
    "multiply": _on_bools_too(ops.mul, ops.and_),
    "divide": ops.div,
    "floor_divide": ops.floor_divide,
    "trunc_divide": lambda a, b: ops.trunc(a / b) if is_float(a) else a / b,
    "mod": ops.rem,
    "trunc_mod": ops.rem,
    "floor_mod": ops.mod,
    "power": ops.power,
    "maximum": ops.maximum,
    "minimum": ops.minimum,
    "equal": ops.eq,
    "not_equal": ops.ne,
    "less": ops.lt,
    "less_equal": ops.le,
    "greater": ops.gt,
    "greater_equal": ops.ge,
    "logical_and": lambda a, b: truth(a) & truth(b),
    "logical_or": lambda a, b: truth(a) | truth(b),
    "logical_xor": lambda a, b: ops.xor(truth(a), truth(b)),
    "bitwise_and": ops.and_,
    "bitwise_or": ops.or_,
    "bitwise_xor": ops.xor,
    "left_shift": ops.shl,
    "right_shift": ops.shr,
}


def _unary(name: str) -> PlainOperator:
    def translate(data: Operand) -> ir.Expr:
        return UNARY[name](data)

    return operator(name)(translate)


def _binary(name: str) -> PlainOperator:
    def translate(lhs: Operand, rhs: Operand) -> ir.Expr:
        return BINARY[name](lhs, rhs)

    return operator(name)(translate)


abs = _unary("abs")
acos = _unary("acos")
acosh = _unary("acosh")
asin = _unary("asin")
asinh = _unary("asinh")
atan = _unary("atan")
atanh = _unary("atanh")
cos = _unary("cos")
cosh = _unary("cosh")
erf = _unary("erf")
exp = _unary("exp")
isfinite = _unary("isfinite")
isinf = _unary("isinf")
isnan = _unary("isnan")
log = _unary("log")
log2 = _unary("log2")
log10 = _unary("log10")
rsqrt = _unary("rsqrt")
sigmoid = _unary("sigmoid")
sign = _unary("sign")
sin = _unary("sin")
sinh = _unary("sinh")
sqrt = _unary("sqrt")
tan = _unary("tan")
tanh = _unary("tanh")
negative = _unary("negative")
floor = _unary("floor")
ceil = _unary("ceil")
trunc = _unary("trunc")
round = _unary("round")
logical_not = _unary("logical_not")
bitwise_not = _unary("bitwise_not")
copy = _unary("copy")
fast_exp = _unary("fast_exp")
fast_erf = _unary("fast_erf")
fast_tanh = _unary("fast_tanh")

add = _binary("add")
subtract = _binary("subtract")
multiply = _binary("multiply")
divide = _binary("divide")
floor_divide = _binary("floor_divide")
trunc_divide = _binary("trunc_divide")
mod = _binary("mod")
trunc_mod = _binary("trunc_mod")
floor_mod = _binary("floor_mod")
power = _binary("power")
maximum = _binary("maximum")
minimum = _binary("minimum")
equal = _binary("equal")
not_equal = _binary("not_equal")
less = _binary("less")
less_equal = _binary("less_equal")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
logical_and = _binary("logical_and")
logical_or = _binary("logical_or")
logical_xor = _binary("logical_xor")
bitwise_and = _binary("bitwise_and")
bitwise_or = _binary("bitwise_or")
bitwise_xor = _binary("bitwise_xor")
left_shift = _binary("left_shift")
right_shift = _binary("right_shift")


@operator("clip")
def clip(a: Operand, a_min: ir.Expr | Amount, a_max: ir.Expr | Amount) -> ir.Expr:
    dtype = dtype_of(a)
    if "int" in dtype:  # A bound may lie outside its range.
        limits = np.iinfo(dtype.dtype)
        a_min, a_max = (
            min(max(x, limits.min), limits.max) if isinstance(x, int | float) else x for x in (a_min, a_max)
        )
    return ops.maximum(ops.minimum(a, scalar(a_max, dtype)), scalar(a_min, dtype))


@operator("cast")
def cast(data: Operand, dtype: str | None) -> ir.Expr:
    return common.cast(data, dtype)


@operator("cast_like")
def cast_like(data: Operand, dtype_like: Operand) -> ir.Expr:
    return common.cast(data, dtype_of(dtype_like))


@operator("reinterpret")
def reinterpret(data: Operand, dtype: str) -> ir.Expr:
    return ops.bitcast(data, dtype)


@operator("where")
def where(condition: Operand, x: Operand, y: Operand) -> ir.Expr:
    """Before 0.8, a condition with one axis chose whole rows. That holds wherever it could not broadcast."""
    chooser, chosen = common.shape(condition), common.shape(x)
    if (
        len(chooser) == 1 < len(chosen)
        and chooser[0] == chosen[0] != chosen[-1]
        and 1 not in (chosen[0], chosen[-1])
    ):
        condition = common.along(condition, 0, x, "the condition")
    return ops.where(truth(condition), x, y)
