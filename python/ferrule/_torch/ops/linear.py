"""Matrix products."""

from collections.abc import Sequence
from typing import Any

from ferrule._torch.node import Converters, Node
from ferrule._torch.value import Operand, Value, unrounded


def linear(x: Value, weights: Value, bias: Value | None) -> Value:
    return x.call("nn.linear", weights, *([] if bias is None else [bias]))


def _linear(n: Node, x: Value, weights: Value, bias: Value | None) -> Value:
    return linear(x, weights, bias)


def _product(n: Node, a: Value, b: Value) -> Value:
    return a @ b


def _scaled(n: Node, x: Value, factor: Operand) -> Value:
    return x if factor == 1 else x * unrounded(n.builder, factor, x.dtype)


def _add_product(n: Node, x: Value, a: Value, b: Value, beta: Operand, alpha: Operand) -> Value:
    product = a @ b
    if product.rank > n.traced.ndim:
        product = product.call("sum", axis=0)
    product = _scaled(n, product, alpha)
    # With a factor of 0, even NaN is ignored.
    return product if beta == 0 else product + _scaled(n, x.cast(product.dtype), beta)


def _einsum(n: Node, equation: str, operands: Sequence[Value], _path: Any = None) -> Value:
    return operands[0].call("einsum", *operands[1:], equation=equation)


def _trilinear(n: Node, *arguments: Any) -> Value:
    factors, added, summed = arguments[:3], arguments[3:6], arguments[6]
    letters = [chr(ord("a") + axis) for axis in range(factors[0].rank + len(added[0]))]

    def without(axes: list[int]) -> str:
        return "".join(letter for axis, letter in enumerate(letters) if axis not in axes)

    return _einsum(n, f"{','.join(map(without, added))}->{without(summed)}", factors)


CONVERTERS: Converters = {
    "_trilinear": _trilinear,
    "addbmm addmm addmv baddbmm": _add_product,
    "bmm dot matmul mm mv": _product,
    "einsum": _einsum,
    "linear": _linear,
}
