"""Layer, group, batch and RMS norms."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from ferrule._torch.node import Converters, Node
from ferrule._torch.sizes import Size
from ferrule._torch.value import Value, working_dtype


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = x if weight is None else x * weight.declare(x.dtype)
    return x if bias is None else x + bias.declare(x.dtype)


def _per_channel(x: Value, *vectors: Value | None) -> list[Any]:
    return [vector and vector.along(1, x.rank) for vector in vectors]


def _statistics(x: Value, axes: Iterable[int], epsilon: float) -> list[Value]:
    """What training would keep: the mean, the reciprocal of the deviation, and the variance."""
    mean, variance = x.call_for_several("nn.moments", axis=list(axes))
    return [mean, (variance + epsilon).call("rsqrt"), variance]


def _last_axes(x: Value, shape: Sequence[Size]) -> range:
    return range(x.rank - len(shape), x.rank)


def layer_norm(
    n: Node,
    x: Value,
    shape: Sequence[Size],
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
    *_: Any,
) -> list[Value]:
    axes = _last_axes(x, shape)
    y = x.call("standardize", axis=axes, epsilon=epsilon)
    return [_affine(y, weight, bias), *_statistics(x, axes, epsilon)[:2]]


def _rms_norm(n: Node, x: Value, shape: Sequence[Size], weight: Value | None, epsilon: float | None) -> Value:
    epsilon = torch.finfo(working_dtype(x.dtype)).eps if epsilon is None else epsilon
    y = x.call("standardize", axis=_last_axes(x, shape), epsilon=epsilon, centres=False)
    return _affine(y, weight, None)


def _group_norm(
    n: Node, x: Value, groups: int, weight: Value | None, bias: Value | None, epsilon: float, *_: Any
) -> list[Value]:
    y = x.call("nn.standardize_groups", groups=[groups], epsilon=epsilon)
    by_group = x.reshape([x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])
    statistics = _statistics(by_group, range(2, by_group.rank), epsilon)[:2]
    return [
        _affine(y, *_per_channel(x, weight, bias)),
        *(each.reshape(by_group.shape[:2]) for each in statistics),
    ]


def _batch_norm(
    n: Node,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    _: Any,
    epsilon: float,
) -> list[Value]:
    weight, bias = weight or n.full(mean.shape, 1), bias or n.full(mean.shape, 0)
    y = x.call("batch_norm", weight, bias, mean, variance, axis=1, epsilon=epsilon)
    if n.traced[0].is_cpu:  # Other devices give the statistics that they used.
        return [y, n.full([0], 0), n.full([0], 0)]
    return [y, mean, (variance.cast(n.traced[2].dtype) + epsilon).call("rsqrt")]


def _batch_statistics_norm(x: Value, weight: Value | None, bias: Value | None, epsilon: float) -> list[Value]:
    axes = [0, *range(2, x.rank)]
    y, statistics = x.call("standardize", axis=axes, epsilon=epsilon), _statistics(x, axes, epsilon)
    return [_affine(y, *_per_channel(x, weight, bias)), *(each.flatten() for each in statistics)]


def _updating_batch_norm(
    n: Node,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    old_mean: Value,
    old_variance: Value,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    if not training:
        results = _batch_norm(n, x, weight, bias, old_mean, old_variance, momentum, epsilon)
        return [*results, old_mean, old_variance]
    y, mean, inverse, variance = _batch_statistics_norm(x, weight, bias, epsilon)
    count = variance.like(x.count // x.shape[1])
    pairs = (old_mean, mean), (old_variance, variance * count / (count - 1))
    return [y, mean, inverse, *(old.cast(new.dtype) * (1 - momentum) + new * momentum for old, new in pairs)]


CONVERTERS: Converters = {
    "_fused_rms_norm": lambda n, x, shape, weight, epsilon: n.for_inference(
        _rms_norm(n, x, shape, weight, epsilon)
    ),
    "_native_batch_norm_legit.no_stats": lambda n, x, weight, bias, training, momentum, epsilon: (
        _batch_statistics_norm(x, weight, bias, epsilon)[:3]
    ),
    "_native_batch_norm_legit_functional": _updating_batch_norm,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "group_norm": lambda n, *arguments: _group_norm(n, *arguments)[0],
    "layer_norm": lambda n, *arguments: layer_norm(n, *arguments)[0],
    "native_group_norm": lambda n, x, weight, bias, *sizes: _group_norm(
        n, x, sizes[3], weight, bias, sizes[4]
    ),
    "native_layer_norm": layer_norm,
    "rms_norm": _rms_norm,
}
