"""`interpolate`. A scale factor that is given decides where samples lie, in place of the ratio of sizes.

But some of PyTorch's kernels ignore the factor along an axis whose size stays the same, or doubles.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ferrule import ir
from ferrule._errors import UnsupportedError
from ferrule._torch import sizes
from ferrule._torch.node import Converters, Node
from ferrule._torch.sizes import Size
from ferrule._torch.value import Value

Factors = Sequence[float | None]


# PyTorch resizes a picture with its channels-last kernel, in any layout, up to this height plus width.
_SMALL_PICTURE = 128


def _effective_factor(
    factor: float, old: Size, size: Size, ratios: Sequence[int], applies: Any = True
) -> Any:
    """Where it `applies`, a factor that rounds to one of `ratios` gives way to it."""
    if int(factor) not in ratios or factor == int(factor):
        return factor
    return sizes.choose(ir.scalar("and", applies, sizes.equal(size, old * int(factor))), int(factor), factor)


def _takes_channels_last_kernel(n: Node, shape: Sequence[Size]) -> Any:
    traced = n.source.args[0].meta["val"]
    if len(shape) > 1 and statically_known_true(traced.stride(1) == 1):
        has_many_channels = n.values[n.source.args[0]].shape[1] > 3
    else:
        has_many_channels = False
    return ir.scalar("or", has_many_channels, len(shape) == 2 and sum(shape) <= _SMALL_PICTURE)


def _nearest(n: Node, x: Value, shape: Sequence[Size], factors: Factors, offset: float = 0) -> Value:
    for axis, (size, factor) in enumerate(zip(shape, factors, strict=True), 2):
        old = x.shape[axis]
        if size == old and not factor:
            continue
        places = n.positions(size).cast(torch.float32)
        if factor and not offset:
            factor = _effective_factor(factor, old, size, (1, 2), _takes_channels_last_kernel(n, shape))
        step = places.like(old) / size if factor is None else places.like(sizes.quotient(1, factor))
        x = x.take(((places + offset) * step).cast(torch.int64).minimum(old - 1), axis)
    return x


def _interpolate(
    n: Node, x: Value, shape: Sequence[Size], factors: Factors, aligns_corners: bool, **options: Any
) -> Value:
    if not x.dtype.is_floating_point:
        raise UnsupportedError(f"interpolating {x.dtype} is not supported; convert it to floats first")
    if options.get("antialias") and aligns_corners:
        raise UnsupportedError("antialias is not supported together with align_corners")
    ratios = (1,) if options["mode"] == "linear" or options.get("antialias") else ()
    scales = [
        _effective_factor(factor, old, size, ratios)
        if factor and not aligns_corners
        else sizes.quotient(size, old)
        for size, old, factor in zip(shape, x.shape[2:], factors, strict=True)
    ]
    transform = "align_corners" if aligns_corners else "half_pixel"
    return x.call(
        "resize", shape=[*x.shape[:2], *shape], transform=transform, scales=[1, 1, *scales], **options
    )


def _scaled(size: Size, factor: float) -> Any:
    return size * int(factor) if factor == int(factor) else sizes.as_int(sizes.as_float(size) * factor)


def _overloads(names: str, resample: Callable[..., Value], **options: Any) -> Converters:
    """One overload takes a size or a list of factors. The other takes a size, and a factor for each axis."""
    resample = functools.partial(resample, **options)

    def by_vector(n: Node, x: Value, shape: Sequence[Size] | None, *rest: Any) -> Value:
        *flags, factors = rest
        shape = shape or list(map(_scaled, x.shape[2:], factors))
        return resample(n, x, shape, factors or [None] * len(shape), *flags)

    def by_axis(n: Node, x: Value, shape: Sequence[Size], *rest: Any) -> Value:
        return resample(n, x, shape, rest[-len(shape) :], *rest[: -len(shape)])

    return {names: by_axis, " ".join(f"{name}.vec" for name in names.split()): by_vector}


def _grid_sample(_: Node, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    sampled = x.move_axis(1, -1).call(
        "nn.grid_sample",
        grid,
        mode=("linear", "nearest", "cubic")[mode],
        padding=("zeros", "border", "reflection")[padding],
        aligns_corners=align_corners,
    )
    return sampled.move_axis(-1, 1)


_ANTIALIASED = {"antialias": True, "exclude_outside": True}

CONVERTERS: Converters = {
    "cudnn_grid_sampler": lambda n, x, grid: _grid_sample(n, x, grid, 0, 0, align_corners=True),
    "grid_sampler_2d grid_sampler_3d": _grid_sample,
    **_overloads("upsample_nearest1d upsample_nearest2d upsample_nearest3d", _nearest),
    **_overloads(
        "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", _nearest, offset=0.5
    ),
    **_overloads("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", _interpolate, mode="linear"),
    **_overloads("upsample_bicubic2d", _interpolate, mode="cubic"),
    **_overloads("_upsample_bilinear2d_aa", _interpolate, mode="linear", **_ANTIALIASED),
    **_overloads("_upsample_bicubic2d_aa", _interpolate, mode="cubic", cubic_a=-0.5, **_ANTIALIASED),
}
