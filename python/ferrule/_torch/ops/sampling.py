"""Random operators. They have PyTorch's distributions, but not its numbers, and no seed affects them."""

from collections.abc import Sequence
from typing import Any

import torch

from ferrule._errors import UnsupportedError
from ferrule._torch.node import Converters, Node
from ferrule._torch.sizes import Size
from ferrule._torch.tensors import numpy_dtype
from ferrule._torch.value import Operand, Value, where, working_dtype


def _draw(n: Node, distribution: str, shape: Sequence[Size], dtype: torch.dtype | None = None) -> Value:
    if any(isinstance(argument, torch.Generator) for argument in n.source.kwargs.values()):
        raise UnsupportedError("a generator is not supported")
    return Value(n.builder, n.builder.draw(distribution, numpy_dtype(dtype or n.dtype), list(shape)))


def _exponential(n: Node, shape: Sequence[Size]) -> Value:
    return -(-_draw(n, "uniform", shape, torch.float64)).call("log1p")


def _uniform(n: Node, x: Value, low: float, high: float, _: Any) -> Value:
    return _draw(n, "uniform", x.shape) * (high - low) + low


def _normal(n: Node, mean: Operand, deviation: Operand, shape: Sequence[Size] | None) -> Value:
    mean, deviation = (n.scalar(x, working_dtype(n.dtype)) for x in (mean, deviation))
    return _draw(n, "normal", shape or (mean + deviation).shape, mean.dtype) * deviation + mean


def _integers(n: Node, low: Size, high: Size, shape: Sequence[Size], *_: Any) -> Value:
    n.require(low < high, "the lower bound must be less than the upper")
    return (_draw(n, "bits", shape) % (high - low)).cast(torch.int64) + low


def _bernoulli(n: Node, x: Value, chance: Operand) -> Value:
    return _draw(n, "uniform", x.shape, torch.float64) < n.scalar(chance, torch.float64)


def _multinomial(n: Node, weights: Value, count: Size, replaces: bool, _: Any) -> Value:
    """Each class waits for an exponential time at the rate of its weight, and the quickest is drawn."""
    weights = weights.cast(torch.float64)
    is_valid = (weights >= 0) & weights.call("isfinite") & (weights.reduce("add", [weights.rank - 1]) > 0)
    n.require(is_valid, "the weights must be finite, not negative, and not all zero")
    if replaces:
        weights = weights.insert_axis(-2).broadcast([*weights.shape[:-1], count, 1])
    speeds = where(weights > 0, weights / _exponential(n, weights.shape), 0)
    if replaces or count == 1:
        return speeds.call("argmax", axis=-1, keepdims=not replaces)
    return speeds.call("argsort", axis=-1, descending=True).slice(-1, 0, count)


CONVERTERS: Converters = {
    "bernoulli": lambda n, x, _: _bernoulli(n, x, x),
    "bernoulli.Tensor bernoulli.p": lambda n, x, chance, _: _bernoulli(n, x, chance),
    "exponential": lambda n, x, rate, _: _exponential(n, x.shape) / rate,
    "multinomial": _multinomial,
    "normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor": lambda n, a, b, _: _normal(n, a, b, None),
    "normal.float_float": lambda n, mean, deviation, shape, *_: _normal(n, mean, deviation, shape),
    "normal_functional": lambda n, x, mean, deviation, _: _normal(n, mean, deviation, x.shape),
    "rand": lambda n, shape, *_: _draw(n, "uniform", shape),
    "rand_like": lambda n, x, *_: _draw(n, "uniform", x.shape),
    "randint": lambda n, *arguments: _integers(n, 0, *arguments),
    "randint.low": _integers,
    "randint_like": lambda n, x, high, *_: _integers(n, 0, high, x.shape),
    "randint_like.low_dtype": lambda n, x, low, high, *_: _integers(n, low, high, x.shape),
    "randn": lambda n, shape, *_: _draw(n, "normal", shape),
    "randn_like": lambda n, x, *_: _draw(n, "normal", x.shape),
    "randperm": lambda n, count, *_: _draw(n, "bits", [count]).call("argsort"),
    "uniform": _uniform,
}
