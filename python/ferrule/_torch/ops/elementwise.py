"""Element-wise operators, with PyTorch's type promotion."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ferrule._torch.node import Converter, Converters, Node
from ferrule._torch.value import Operand, Value, unrounded, where


def _operand(n: Node, given: Any, dtype: torch.dtype) -> Any:
    if given is None or isinstance(given, str):
        return given
    is_tensor = isinstance(given, Value) and given.rank > 0
    return given.cast(dtype) if is_tensor else unrounded(n.builder, given, dtype)


def _promoting(formula: Callable[..., Value]) -> Converter:
    """The formula gets each tensor and number as a tensor, in the result's dtype."""
    return lambda n, *arguments: formula(*(_operand(n, argument, n.dtype) for argument in arguments))


def _direct(op: str) -> Converter:
    return _promoting(lambda x, *others: x.call(op, *others))


def _comparison(op: str) -> Converter:
    def stand_in(given: Any) -> Any:
        traced = given.meta["val"] if isinstance(given, torch.fx.Node) else given
        if isinstance(traced, torch.Tensor):
            return torch.empty([1] * min(traced.ndim, 1), dtype=traced.dtype, device="meta")
        return {torch.SymBool: True, torch.SymInt: 1, torch.SymFloat: 1.0}.get(type(traced), traced)

    def convert(n: Node, a: Value, b: Operand) -> Value:
        dtype = torch.result_type(*map(stand_in, n.source.args))
        return a.cast(dtype).call(op, n.scalar(b, dtype))

    return convert


def _logical(op: str) -> Converter:
    return lambda n, x, *others: x.cast(torch.bool).call(op, *(other.cast(torch.bool) for other in others))


def _rounding(op: str) -> Converter:
    return lambda n, x: x.call(op) if x.dtype.is_floating_point else x


def _multiply(a: Value, b: Value) -> Value:
    return a & b if a.dtype == torch.bool else a * b


def _scaled_sum(op: str) -> Converter:
    def convert(n: Node, *arguments: Operand) -> Value:
        a, b, alpha = (_operand(n, argument, n.dtype) for argument in arguments)
        result: Value = a.call(
            "or" if a.dtype == torch.bool else op, b if arguments[2] == 1 else _multiply(b, alpha)
        )
        return result

    return convert


def _dividing(op: str) -> Converter:
    return _promoting(lambda a, b: a.call(op, a.call("int.divisor", b)))


def _divide(a: Value, b: Value, rounding: str | None = None) -> Value:
    b = a.call("int.divisor", b)
    if rounding == "floor":
        return a // b
    return (a / b).call("trunc") if rounding and a.dtype.is_floating_point else a / b


def power(base: Value, exponent: Operand) -> Value:
    """With the special cases that PyTorch has, which are also far faster."""
    if isinstance(exponent, int | float):
        if exponent == 0:
            return base.like(1).broadcast(base.shape)
        if exponent in (1, 2, 3, 4):
            return base if exponent == 1 else _multiply(power(base, exponent - 1), base)
        if exponent == 0.5:
            return base.call("sqrt")
        if exponent in (-0.5, -1, -2) and base.dtype.is_floating_point:
            return 1 / power(base, -exponent)
    return base.call("power", base.like(exponent).cast(base.dtype))


def _clamp(x: Value, low: Value | None, high: Value | None) -> Value:
    x = x if low is None else x.maximum(low)
    return x if high is None else x.minimum(high)


def _ignoring_nan(op: str) -> Converter:
    return _promoting(lambda a, b: where(a.call("isnan"), b, where(b.call("isnan"), a, a.call(op, b))))


def _sign_bit(x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return x < 0
    return x.call("bitcast", to=f"i{8 * x.dtype.itemsize}") < 0


def _sign(n: Node, x: Value) -> Value:
    return x if x.dtype == torch.bool else (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def hypotenuse(a: Value, b: Value) -> Value:
    large, small = abs(a).maximum(abs(b)), abs(a).minimum(abs(b))
    ratio = small / large
    length = where(large.equals(0), 0, large * (1 + ratio * ratio).call("sqrt"))
    return where(a.call("isinf") | b.call("isinf"), math.inf, length)


def _shift(op: str) -> Converter:
    """A count that is negative or too large shifts everything out."""

    def formula(x: Value, count: Value) -> Value:
        bits = 8 * x.dtype.itemsize
        rest = x.call("shr", bits - 1) if op == "shr" and x.dtype.is_signed else x.like(0)
        return where((count >= 0) & (count < bits), x.call(op, count), rest)

    return _promoting(formula)


def _round_to(n: Node, x: Value, decimals: int) -> Value:
    scale = 10.0 ** abs(decimals)
    return (x * scale).call("round") / scale if decimals >= 0 else (x / scale).call("round") * scale


def _hard_sigmoid(x: Value) -> Value:
    return (x + 3).clamp(0, 6) / 6


_SAME_NAME = """
    acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp expm1 lgamma log log10 log1p log2 logaddexp
    maximum minimum neg relu rsqrt sigmoid sin sinh sqrt tan tanh
"""

CONVERTERS: Converters = {
    **{name: _direct(name) for name in _SAME_NAME.split()},
    **{name: _rounding(name) for name in ("ceil", "floor", "round", "trunc")},
    **{f"{name}.Scalar {name}.Tensor": _comparison(name) for name in ("eq", "ge", "gt", "le", "lt", "ne")},
    **{f"logical_{name}": _logical(name) for name in ("and", "not", "or", "xor")},
    **{
        f"bitwise_{name}.Scalar bitwise_{name}.Scalar_Tensor bitwise_{name}.Tensor": _direct(name)
        for name in ("and", "or", "xor")
    },
    "__lshift__.Scalar __lshift__.Tensor": _shift("shl"),
    "__rshift__.Scalar __rshift__.Tensor": _shift("shr"),
    "_neg_view": _direct("neg"),
    "abs": lambda n, x: x if x.dtype == torch.bool else abs(x),
    "add.Scalar add.Tensor": _scaled_sum("add"),
    "angle": _promoting(lambda x: where(x.call("isnan"), x, where(x < 0, math.pi, x.like(0)))),
    "bitwise_left_shift.Scalar_Tensor bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar": _shift(
        "shl"
    ),
    "bitwise_not": _direct("not"),
    "bitwise_right_shift.Scalar_Tensor bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar": _shift(
        "shr"
    ),
    "clamp clamp.Tensor hardtanh": _promoting(_clamp),
    "copysign.Scalar copysign.Tensor": _promoting(lambda a, b: where(_sign_bit(b), -abs(a), abs(a))),
    "div.Scalar div.Scalar_mode div.Tensor div.Tensor_mode": _promoting(_divide),
    "elu": _promoting(
        lambda x, alpha, scale, inner: where(x > 0, x, (x * inner).call("expm1") * alpha) * scale
    ),
    "exp2": _promoting(lambda x: x.like(2).call("pow", x)),
    "floor_divide floor_divide.Scalar": _dividing("floor_divide"),
    "fmax": _ignoring_nan("maximum"),
    "fmin": _ignoring_nan("minimum"),
    "fmod.Scalar fmod.Tensor": _dividing("rem"),
    "gelu": lambda n, x, approximate: x.call("gelu_tanh" if approximate == "tanh" else "gelu"),
    "hardsigmoid": _promoting(_hard_sigmoid),
    "hardswish": _promoting(lambda x: x * _hard_sigmoid(x)),
    "hypot": _promoting(hypotenuse),
    "isinf": lambda n, x: x.call("isinf"),
    "isnan": lambda n, x: x.call("isnan"),
    "leaky_relu": _promoting(lambda x, slope: where(x > 0, x, x * slope)),
    "masked_fill.Scalar masked_fill.Tensor": lambda n, x, mask, value: where(mask, n.scalar(value), x),
    "mul.Scalar mul.Tensor": _promoting(_multiply),
    "pow.Scalar pow.Tensor_Tensor": _direct("power"),
    "pow.Tensor_Scalar": lambda n, x, exponent: power(_operand(n, x, n.dtype), exponent),
    "reciprocal": _promoting(lambda x: 1 / x),
    "remainder.Scalar remainder.Scalar_Tensor remainder.Tensor": _dividing("mod"),
    "round.decimals": _round_to,
    "sign": _sign,
    "signbit": lambda n, x: _sign_bit(x),
    "silu": _promoting(lambda x: x * x.call("sigmoid")),
    "sub.Scalar sub.Tensor": _scaled_sum("sub"),
    "where.self": lambda n, condition, a, b: where(condition.cast(torch.bool), n.scalar(a), n.scalar(b)),
}
