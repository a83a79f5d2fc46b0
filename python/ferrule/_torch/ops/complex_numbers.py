"""The operators that take or give complex tensors, Fourier transforms among them."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ferrule._errors import UnsupportedError
from ferrule._torch.complex import Complex
from ferrule._torch.node import Converter, Converters, Node
from ferrule._torch.ops.elementwise import hypotenuse
from ferrule._torch.sizes import Size
from ferrule._torch.value import Value, where

# These treat the two parts alike. For each, the positions of the arguments that hold elements.
_PART_BY_PART = {
    "empty.memory_format empty_like zeros zeros_like": (),
    """
    _unsafe_view alias clone cumsum detach diagonal embedding expand flip gather index.Tensor index_select
    lift_fresh_copy mean mean.dim neg permute repeat scalar_tensor select.int slice.Tensor split_with_sizes
    squeeze squeeze.dim squeeze.dims sum sum.dim_IntList t transpose.int tril triu unfold unsqueeze view
    cat stack
    """: (0,),
    "full full_like": (1,),
    "add.Scalar add.Tensor copy slice_scatter sub.Scalar sub.Tensor": (0, 1),
    "constant_pad_nd index_put masked_fill.Scalar": (0, 2),
    "where.self": (1, 2),
}
PART_BY_PART = {name: positions for names, positions in _PART_BY_PART.items() for name in names.split()}


def _parts(n: Node, given: Any) -> tuple[Any, Any]:
    if isinstance(given, Complex):
        return given.re, given.im
    if isinstance(given, list | tuple):
        re, im = zip(*(_parts(n, item) for item in given), strict=True)
        return re, im
    if isinstance(given, complex):
        return given.real, given.imag
    return given, n.full(given.shape, 0) if isinstance(given, Value) else 0


def part_by_part(converter: Converter, positions: Sequence[int], n: Node, *arguments: Any) -> Any:
    """Applies the converter for real tensors twice."""
    pairs = [_parts(n, given) if i in positions else (given, given) for i, given in enumerate(arguments)]
    if any(isinstance(pair[0], complex) for pair in pairs):
        raise UnsupportedError("a complex alpha is not supported")
    re, im = (converter(n, *(pair[part] for pair in pairs)) for part in range(2))
    return list(map(Complex, re, im)) if isinstance(re, list) else Complex(re, im)


def _promoted(n: Node, given: Any) -> Complex:
    return Complex(*map(n.scalar, _parts(n, given)))


def _product(times: Callable[[Value, Value], Value]) -> Converter:
    def convert(n: Node, first: Any, second: Any) -> Complex:
        a, b = _promoted(n, first), _promoted(n, second)
        if not isinstance(second, Complex | complex):
            return Complex(times(a.re, b.re), times(a.im, b.re))
        return Complex(times(a.re, b.re) - times(a.im, b.im), times(a.re, b.im) + times(a.im, b.re))

    return convert


def _divide(n: Node, a: Any, b: Any) -> Complex:
    if isinstance(b, Complex | complex):
        divisor = _promoted(n, b)
        b = hypotenuse(divisor.re, divisor.im)
        a = _product(operator.mul)(n, a, Complex(divisor.re / b, -divisor.im / b))
    a = _promoted(n, a)
    return Complex(a.re / n.scalar(b), a.im / n.scalar(b))


def _pair(n: Node, re: Value, im: Value) -> Complex:
    return Complex(re.broadcast(im.shape), im.broadcast(re.shape))


def _polar(n: Node, length: Value, angle: Value) -> Complex:
    return Complex(length * angle.call("cos"), length * angle.call("sin"))


def _to_copy(n: Node, x: Any, *_: Any) -> Complex | Value:
    if n.traced.is_complex():
        return _promoted(n, x)
    re, im = map(n.scalar, (x.re, x.im))
    return re | im if n.dtype == torch.bool else re


def _transform(n: Node, parts: Sequence[Value], dim: int, count: Size, is_inverse: bool) -> list[Value]:
    atoms = n.builder.fourier_transform([part.move_axis(dim, -1).atom for part in parts], count, is_inverse)
    return [Value(n.builder, atom).move_axis(-1, dim) for atom in atoms]


def _normalized(x: Value, lengths: Sequence[Size], normalization: int) -> Value:
    """It is 0 for none, 1 to divide by the root of the number of samples, and 2 by that number."""
    count = x.like(math.prod(lengths))
    return x if normalization == 0 else x / (count if normalization == 2 else count.call("sqrt"))


def _fourier(
    n: Node, parts: Sequence[Value], dims: Sequence[int], normalization: int, is_inverse: bool, halves: bool
) -> Complex:
    shape = parts[0].shape
    for dim in reversed(dims):
        count = shape[dim] // 2 + 1 if halves and dim == dims[-1] else shape[dim]
        parts = _transform(n, parts, dim, count, is_inverse)
    return Complex(*(_normalized(part, [shape[dim] for dim in dims], normalization) for part in parts))


def _to_real_signal(n: Node, x: Complex, dims: Sequence[int], normalization: int, length: Size) -> Value:
    *others, last = dims
    x = _fourier(n, [x.re, x.im], others, normalization, True, False)
    # The upper half of the spectrum is the conjugate of the lower, mirrored.
    places = n.positions(length)
    sources = places.minimum(-places + length)
    re, im = x.re.take(sources, last), x.im.take(sources, last)
    im = where(places.equals(sources).along(last, im.rank), im, -im)
    return _normalized(_transform(n, [re, im], last, length, True)[0], [length], normalization)


CONVERTERS: Converters = {
    "_conj _conj_physical": lambda n, x: x.conjugate(),
    "_fft_c2c": lambda n, x, dims, norm, forward: _fourier(n, [x.re, x.im], dims, norm, not forward, False),
    "_fft_c2r": _to_real_signal,
    "_fft_r2c": lambda n, x, dims, norm, halves: _fourier(n, [x], dims, norm, False, halves),
    "_to_copy": _to_copy,
    "abs": lambda n, x: hypotenuse(x.re, x.im),
    "angle": lambda n, x: x.im.call("atan2", x.re),
    "bmm matmul mm": _product(operator.matmul),
    "complex": _pair,
    "div.Scalar div.Tensor": _divide,
    "exp": lambda n, x: _polar(n, x.re.call("exp"), x.im),
    "mul.Scalar mul.Tensor": _product(operator.mul),
    "polar": _polar,
    "reciprocal": lambda n, x: _divide(n, 1, x),
    "sym_size.int": lambda n, x, dim: x.shape[dim],
    "view_as_complex": lambda n, x: Complex.from_pairs(x),
    "view_as_real": lambda n, x: x.as_pairs(),
}
