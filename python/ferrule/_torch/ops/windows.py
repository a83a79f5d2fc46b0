"""Convolutions and pools. Ferrule's are channels-last, and the transposes around them cancel later."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ferrule._errors import UnsupportedError
from ferrule._torch import sizes
from ferrule._torch.node import Converter, Converters, Node
from ferrule._torch.sizes import Size
from ferrule._torch.value import Value, where


def _each(given: Sequence[Any] | int, axes: int) -> list[Any]:
    """One number may stand for all axes."""
    listed = [given] if isinstance(given, int) else list(given)
    return listed * axes if len(listed) == 1 else listed


def _fixed(given: Sequence[Size] | int, axes: int, role: str) -> list[int]:
    numbers = _each(given, axes)
    if not all(isinstance(number, int) for number in numbers):
        raise UnsupportedError(f"a {role} that varies with the input's size is not supported")
    return numbers


def _channels_last(x: Value, axes: int, apply: Callable[[Value], Value]) -> Value:
    """The batch axis may be missing."""
    if x.rank == axes + 1:
        return _channels_last(x.insert_axis(0), axes, apply).drop_axes([0])
    return apply(x.move_axis(1, -1)).move_axis(-1, 1)


def _convolution(
    n: Node,
    x: Value,
    weights: Value,
    bias: Value | None,
    strides: Sequence[int],
    padding: Sequence[Size],
    dilations: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[Size],
    groups: int,
) -> Value:
    axes = weights.rank - 2
    before = after = _each(padding, axes)
    if is_transposed:
        after = [pad - extra for pad, extra in zip(before, _each(output_padding, axes), strict=True)]

    def convolve(x: Value) -> Value:
        y = x.call(
            "conv_transpose" if is_transposed else "conv",
            weights.transpose([*range(2, axes + 2), *((0, 1) if is_transposed else (1, 0))]),
            strides=_fixed(strides, axes, "stride"),
            dilations=_fixed(dilations, axes, "dilation"),
            before=before,
            after=after,
            groups=groups,
        )
        return y if bias is None else y + bias.cast(y.dtype)

    return _channels_last(x, axes, convolve)


def _sliding(
    x: Value, axes: int, window: Any, strides: Any, padding: Any, dilations: Any = 1
) -> dict[str, list[Any]]:
    window, strides = _fixed(window, axes, "window"), _fixed(strides or window, axes, "stride")
    padding, dilations = _each(padding, axes), _fixed(dilations, axes, "dilation")
    for axis, size in enumerate(x.shape[-axes:]):
        # `ceil_mode` allows one window that is longer than the padded input. It is cut to fit.
        padded = size + 2 * padding[axis]
        if isinstance(padded, int) and (window[axis] - 1) * dilations[axis] >= padded > 0:
            window[axis], strides[axis] = (padded - 1) // dilations[axis] + 1, padded
    return {"window": window, "strides": strides, "dilations": dilations, "before": padding, "after": padding}


def _positions_of_maxima(x: Value, maxima: Value, taps: Sequence[Value]) -> Value:
    """Counted over all spatial axes. For each of those, `taps` has a row of positions for each window."""
    leading, count = x.rank - len(taps), math.prod(x.shape[-len(taps) :])
    places, inside = taps[0].like(0), taps[0].like(0).equals(0)
    for i, (own, size) in enumerate(zip(taps, x.shape[leading:], strict=True)):
        spread: list[Size] = [1] * (2 * len(taps))
        spread[i], spread[len(taps) + i] = own.shape
        own = own.reshape(spread)
        places, inside = places * size + own.clamp(0, size - 1), inside & (own >= 0) & (own < size)
    windows = x.reshape([*x.shape[:leading], count]).take(places, leading)
    within = range(x.rank, windows.rank)
    found = windows.equals(maxima.reshape([*maxima.shape, *[1] * len(taps)]))
    # PyTorch takes the first maximum, but the last NaN.
    first = where(inside & found, places, count).reduce("min", within)
    last_nan = where(inside & windows.call("isnan"), places, -1).reduce("max", within)
    return where(last_nan < 0, first, last_nan).reshape(maxima.shape)


def _max_pool(axes: int) -> Converter:
    def convert(
        n: Node, x: Value, window: Any, strides: Any, padding: Any, dilations: Any, ceil: bool
    ) -> list[Value | None]:
        sliding = _sliding(x, axes, window, strides, padding, dilations)
        maxima = _channels_last(x, axes, lambda x: x.call("max_pool", ceil=ceil, **sliding))
        if not n.wants(1):
            return [maxima, None]
        taps = [
            n.positions(count).insert_axis(1) * stride + (n.positions(length) * dilation - before)
            for count, length, stride, dilation, before, _ in zip(
                maxima.shape[-axes:], *sliding.values(), strict=True
            )
        ]
        return [maxima, _positions_of_maxima(x, maxima, taps)]

    return convert


def _average_pool(axes: int) -> Converter:
    def convert(
        n: Node, x: Value, window: Any, strides: Any, padding: Any, ceil: bool, counts: bool, divisor: Any
    ) -> Value:
        sliding = _sliding(x, axes, window, strides, padding)
        if sliding["window"] == list(x.shape[-axes:]) and not any(sliding["before"]) and divisor is None:
            return x.mean(range(x.rank - axes, x.rank))

        def pool(x: Value) -> Value:
            means = x.call("mean_pool", ceil=ceil, count_padding=counts, **sliding)
            if divisor is None:
                return means
            reaches = zip(means.shape[1:], x.shape[1:], *sliding.values(), strict=False)
            after = [
                sizes.greatest((count - 1) * stride + length - before - size, 0)
                for count, size, length, stride, _, before, _ in reaches
            ]
            return x.call("pool", combine="add", **(sliding | {"after": after})) / int(divisor)

        return _channels_last(x, axes, pool)

    return convert


def _adaptive_pool(x: Value, shape: Sequence[Size], combine: str) -> Value:
    return _channels_last(x, len(shape), lambda x: x.call("adaptive_pool", combine=combine, sizes=shape))


def _adaptive_max_pool(n: Node, x: Value, shape: Sequence[Size]) -> list[Value | None]:
    maxima = _adaptive_pool(x, shape, "max")
    if not n.wants(1):
        return [maxima, None]
    taps = []
    for size, count in zip(x.shape[-len(shape) :], shape, strict=True):
        window = n.positions(count).insert_axis(1)
        last = ((window + 1) * size - 1) // count
        taps.append((window * size // count + n.positions(size // count + 2)).minimum(last))
    return [maxima, _positions_of_maxima(x, maxima, taps)]


CONVERTERS: Converters = {
    "_adaptive_avg_pool2d _adaptive_avg_pool3d": lambda n, x, shape: _adaptive_pool(x, shape, "mean"),
    "adaptive_max_pool2d adaptive_max_pool3d": _adaptive_max_pool,
    "avg_pool2d": _average_pool(2),
    "avg_pool3d": _average_pool(3),
    "convolution": _convolution,
    "max_pool2d_with_indices": _max_pool(2),
    "max_pool3d_with_indices": _max_pool(3),
}
