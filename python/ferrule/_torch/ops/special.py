"""`torch.special`, from series and from the functions that the language has."""

import functools
import math
from collections.abc import Callable

import torch

from ferrule._torch.node import Converter, Converters
from ferrule._torch.value import Value, where


def _on_floats(formula: Callable[[Value], Value]) -> Converter:
    return lambda n, x: formula(x.cast(n.dtype))


def _is_double(x: Value) -> bool:
    return bool(x.dtype == torch.float64)


def _series(x: Value, ratios: list[float]) -> Value:
    """`1 + a x (1 + b x (1 + ...))`"""
    return functools.reduce(lambda rest, ratio: 1 + x * ratio * rest, reversed(ratios), x.like(1))


def _inverse_erf(x: Value, complement: Value) -> Value:
    """For `x` from 0 to 1, and `1 - x` without its rounding. Halley's method refines Winitzki's estimate."""
    spread = 0.147
    logarithm = (complement * (1 + x)).call("log").minimum(0)
    middle = 2 / (math.pi * spread) + logarithm / 2
    y = ((middle * middle - logarithm / spread).call("sqrt") - middle).maximum(0).call("sqrt")
    y = where(x < 0.1, x, y)
    for _ in range(4 if _is_double(x) else 2):
        miss = where(x < 0.5, y.call("erf") - x, complement - y.call("erfc"))
        step = miss / (-y * y).call("exp") * (math.sqrt(math.pi) / 2)
        y = y - step / (1 + y * step)
    return where(complement.equals(0), math.inf, y)


def _erfinv(x: Value) -> Value:
    y = _inverse_erf(abs(x), 1 - abs(x))
    return where(x < 0, -y, y)


def _ndtri(p: Value) -> Value:
    y = _inverse_erf(abs(2 * p - 1), 2 * p.minimum(1 - p)) * math.sqrt(2)
    return where(p < 0.5, -y, y)


def _erfcx(x: Value) -> Value:
    """Laplace's continued fraction takes over before the exponential grows large."""
    fraction = functools.reduce(
        lambda rest, k: x + k / 2 / rest, range(40 if _is_double(x) else 12, 0, -1), x
    )
    return where(x < 3, (x * x).call("exp") * x.call("erfc"), 1 / (fraction * math.sqrt(math.pi)))


def _log_ndtr(x: Value) -> Value:
    t = x / math.sqrt(2)
    return where(x < -1, (_erfcx(-t) / 2).call("log") - t * t, (t.call("erfc") / -2).call("log1p"))


def _digamma(x: Value) -> Value:
    """The argument is reflected to the positive side, and stepped up to where Stirling's series holds."""
    steps, bernoulli = 10, (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
    positive = where(x < 0, 1 - x, x)
    far = positive + steps
    tail = far.like(0)
    for k, number in reversed(list(enumerate(bernoulli, 1))):
        tail = (tail + number / (2 * k)) / (far * far)
    y = far.call("log") - 0.5 / far - tail
    for k in reversed(range(steps)):
        y = y - 1 / (positive + k if k else positive)
    turn = x - x.call("round")
    return where(x < 0, where(turn.equals(0), math.nan, y - math.pi / (turn * math.pi).call("tan")), y)


def _scaled_bessel(order: int, x: Value) -> Value:
    """The modified function of the first kind, times `exp(-|x|)`."""
    size, (border, terms) = abs(x), (20, 40) if _is_double(x) else (10, 20)
    near = _series(x * x / 4, [1 / (k * (k + order)) for k in range(1, terms)]) * (-size).call("exp")
    far = _series(1 / size, [((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, terms * 2 // 3)])
    far = far / (size * (2 * math.pi)).call("sqrt")
    return (
        where(size < border, near, far)
        if order == 0
        else where(size < border, near * x / 2, far * x.call("sign"))
    )


def _bessel(order: int, x: Value) -> Value:
    return _scaled_bessel(order, x) * abs(x).call("exp")


CONVERTERS: Converters = {
    "digamma": _on_floats(_digamma),
    "erfinv": _on_floats(_erfinv),
    "i0 special_modified_bessel_i0": _on_floats(functools.partial(_bessel, 0)),
    "special_erfcx": _on_floats(_erfcx),
    "special_i0e": _on_floats(functools.partial(_scaled_bessel, 0)),
    "special_i1 special_modified_bessel_i1": _on_floats(functools.partial(_bessel, 1)),
    "special_i1e": _on_floats(functools.partial(_scaled_bessel, 1)),
    "special_log_ndtr": _on_floats(_log_ndtr),
    "special_ndtri": _on_floats(_ndtri),
}
