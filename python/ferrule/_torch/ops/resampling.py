"""`interpolate`. A scale factor that is given decides where samples lie, in place of the ratio of sizes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ferrule._errors import UnsupportedError
from ferrule._torch import sizes
from ferrule._torch.node import Converters, Node
from ferrule._torch.sizes import Size
from ferrule._torch.value import Value

Factors = Sequence[float | None]


def _nearest(n: Node, x: Value, shape: Sequence[Size], factors: Factors, offset: float = 0) -> Value:
    for axis, (size, factor) in enumerate(zip(shape, factors, strict=True), 2):
        old = x.shape[axis]
        if size == old and not factor:
            continue
        places = n.positions(size).cast(torch.float32)
        step = places.like(1 / factor) if factor else places.like(old) / size
        x = x.take(((places + offset) * step).cast(torch.int64).minimum(old - 1), axis)
    return x


def _interpolate(
    n: Node, x: Value, shape: Sequence[Size], factors: Factors, aligns_corners: bool, **options: Any
) -> Value:
    if not x.dtype.is_floating_point:
        raise UnsupportedError(f"interpolating {x.dtype} is not supported; convert it to floats first")
    if options.get("antialias") and aligns_corners:
        raise UnsupportedError("antialias is not supported together with align_corners")
    scales = [
        factor if factor and not aligns_corners else sizes.quotient(size, old)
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


_ANTIALIASED = {"antialias": True, "exclude_outside": True}

CONVERTERS: Converters = {
    **_overloads("upsample_nearest1d upsample_nearest2d upsample_nearest3d", _nearest),
    **_overloads(
        "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", _nearest, offset=0.5
    ),
    **_overloads("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", _interpolate, mode="linear"),
    **_overloads("upsample_bicubic2d", _interpolate, mode="cubic"),
    **_overloads("_upsample_bilinear2d_aa", _interpolate, mode="linear", **_ANTIALIASED),
    **_overloads("_upsample_bicubic2d_aa", _interpolate, mode="cubic", cubic_a=-0.5, **_ANTIALIASED),
}
