"""Attention, and the fused layers that PyTorch's transformer modules call when no gradient is needed."""

import math
from typing import Any

import torch

from ferrule._errors import UnsupportedError
from ferrule._torch.node import Converters, Node
from ferrule._torch.ops.linear import linear
from ferrule._torch.ops.norms import layer_norm
from ferrule._torch.value import Operand, Value, where

# The `mask_type` of a mask that has a row of keys for each item of the batch.
_PADDING_MASK = 1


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


def _multi_head_attention(
    n: Node,
    query: Value,
    key: Value,
    value: Value,
    width: int,
    heads: int,
    weights: Value,
    biases: Value,
    output_weights: Value,
    output_bias: Value,
    mask: Value | None,
    needs_shares: bool,
    averages_shares: bool,
    mask_type: int | None,
) -> list[Value]:
    def by_head(i: int, x: Value) -> Value:
        projected = linear(x, weights.slice(0, i * width, width), biases.slice(0, i * width, width))
        return projected.reshape([*x.shape[:2], heads, width // heads]).move_axis(2, 1)

    scores = by_head(0, query) @ by_head(1, key).move_axis(-1, -2) * (width // heads) ** -0.5
    if mask is not None:
        if mask_type == _PADDING_MASK:
            mask = mask.reshape([mask.shape[0], 1, 1, mask.shape[1]])
        scores = where(mask.cast(torch.bool), -math.inf, scores)
    shares = scores.call("softmax", axis=-1)
    joined = (shares @ by_head(2, value)).move_axis(1, 2).reshape(query.shape)
    shown = shares.call("mean", axis=1) if averages_shares else shares
    return [linear(joined, output_weights, output_bias), shown if needs_shares else n.full([0], 0)]


def _encoder_layer(n: Node, x: Value, *arguments: Any) -> Value:
    attention, (uses_gelu, is_norm_first, epsilon), norms = arguments[:6], arguments[6:9], arguments[9:13]
    up, up_bias, down, down_bias, mask, mask_type = arguments[13:]

    def attend(x: Value) -> Value:
        rest: tuple[Any, ...] = *attention, mask, False, False, mask_type
        return _multi_head_attention(n, x, x, x, *rest)[0]

    def feed_forward(x: Value) -> Value:
        return linear(linear(x, up, up_bias).call("gelu" if uses_gelu else "relu"), down, down_bias)

    x = x.widened()
    for block, weight, bias in zip((attend, feed_forward), norms[::2], norms[1::2], strict=True):
        if is_norm_first:
            x = x + block(layer_norm(n, x, x.shape[-1:], weight, bias, epsilon)[0])
        else:
            x = layer_norm(n, x + block(x), x.shape[-1:], weight, bias, epsilon)[0]
    return x


CONVERTERS: Converters = {
    "_native_multi_head_attention": _multi_head_attention,
    "_scaled_dot_product_flash_attention_for_cpu": _flash_attention,
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "scaled_dot_product_attention": _attention,
}
