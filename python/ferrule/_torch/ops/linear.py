"""Matrix products and attention."""

import math
from typing import Any

import torch

from ferrule._errors import UnsupportedError
from ferrule._torch.node import Converters, Node
from ferrule._torch.value import Operand, Value, where


def linear(x: Value, weights: Value, bias: Value | None) -> Value:
    """In the dtype in which sums are carried."""
    product = x.widened() @ weights.widened().move_axis(0, -1)
    return product if bias is None else product + bias.cast(product.dtype)


def _scaled(n: Node, x: Value, factor: Operand) -> Value:
    return x if factor == 1 else x * n.scalar(factor, x.dtype)


def _add_product(n: Node, x: Value, a: Value, b: Value, beta: Operand, alpha: Operand) -> Value:
    product = a.widened() @ b.widened()
    product = _scaled(n, product.call("sum", axis=range(product.rank - n.traced.ndim)), alpha)
    # With a factor of 0, even NaN is ignored.
    return product if beta == 0 else product + _scaled(n, x.cast(product.dtype), beta)


def _multiply_heads(a: Value, b: Value) -> Value:
    """Query heads that share a key head count as more rows, so nothing is repeated."""
    if min(a.rank, b.rank) < 3 or a.shape[-3] in (1, b.shape[-3]) or b.shape[-3] == 1:
        return a @ b
    heads, rows, depth = a.shape[-3:]
    product = a.reshape([*a.shape[:-3], b.shape[-3], heads // b.shape[-3] * rows, depth]) @ b
    return product.reshape([*product.shape[:-3], heads, rows, b.shape[-1]])


def _attention(
    n: Node,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    scale: Operand | None,
    *_: Any,
) -> Value:
    if dropout > 0:
        raise UnsupportedError("dropout in attention is not supported; call eval() on the module")
    scores = _multiply_heads(query.widened(), key.widened().move_axis(-1, -2))
    factor = scores.like(query.shape[-1]).call("rsqrt") if scale is None else n.scalar(scale, scores.dtype)
    scores = scores * factor
    bias = scores.like(0)
    if mask is not None:
        bias = where(mask, bias, -math.inf) if mask.dtype == torch.bool else mask.cast(scores.dtype)
    if is_causal:
        bias = where(scores.positions(-1) <= scores.positions(-2), bias, -math.inf)
    weights = (scores + bias if is_causal or mask else scores).call("softmax", axis=-1)
    result = _multiply_heads(weights, value.widened())
    if mask is None:
        return result
    # A query that may attend to nothing gives zeros.
    bias = bias.at_least_1d()
    return where(bias.reduce("max", [bias.rank - 1]).equals(-math.inf), 0, result)


def _flash_attention(
    n: Node, query: Value, key: Value, value: Value, dropout: float, is_causal: bool, mask: Any, scale: Any
) -> list[Value | None]:
    if n.wants(1):
        raise UnsupportedError("the result that serves training is not supported")
    return [_attention(n, query, key, value, mask, dropout, is_causal, scale), None]


def _trilinear(n: Node, *arguments: Any) -> Value:
    factors, added, summed = arguments[:3], arguments[3:6], arguments[6]
    letters = [chr(ord("a") + axis) for axis in range(factors[0].rank + len(added[0]))]

    def without(axes: list[int]) -> str:
        return "".join(letter for axis, letter in enumerate(letters) if axis not in axes)

    result: Value = factors[0].call(
        "einsum", *factors[1:], equation=f"{','.join(map(without, added))}->{without(summed)}"
    )
    return result


CONVERTERS: Converters = {
    "_scaled_dot_product_flash_attention_for_cpu": _flash_attention,
    "_trilinear": _trilinear,
    "addbmm addmm addmv baddbmm": _add_product,
    "bmm dot matmul mm mv": lambda n, a, b: a @ b,
    "einsum": lambda n, equation, operands, _: operands[0].call("einsum", *operands[1:], equation=equation),
    "linear": lambda n, x, weights, bias: linear(x, weights, bias),
    "scaled_dot_product_attention": _attention,
}
