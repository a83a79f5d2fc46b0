"""Attention, and the fused layers that PyTorch's transformer modules call when no gradient is needed."""

import math
from typing import Any

import torch

from ferrule._errors import UnsupportedError
from ferrule._torch.node import Converters, Node
from ferrule._torch.ops.linear import linear
from ferrule._torch.ops.norms import layer_norm
from ferrule._torch.value import Operand, Value, unrounded, where

# The `mask_type` of a mask that has a row of keys for each item of the batch.
_PADDING_MASK = 1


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
    given_rank = max(query.rank, key.rank, value.rank)
    rank = max(given_rank, 3)
    query, key, value = (x.reshape([*[1] * (rank - x.rank), *x.shape]) for x in (query, key, value))
    if query.shape[-3] == 1:
        query = query.broadcast([key.shape[-3] if value.shape[-3] == 1 else value.shape[-3], 1, 1])
    if not isinstance(scale, int | float | None):
        query, scale = query * unrounded(n.builder, scale, query.dtype), 1
    span = [n.scalar(0, torch.int64), (query.positions(-2) + 1)] if is_causal else []
    result = query.call(
        "nn.attention",
        key,
        value,
        *([] if mask is None else [mask]),
        *span,
        scale=None if scale is None else float(scale),
        has_mask=mask is not None,
        has_span=is_causal,
        zero_if_unseen=mask is not None,
    )
    return result.reshape(result.shape[-given_rank:])


def _cpu_attention(
    n: Node, query: Value, key: Value, value: Value, dropout: float, is_causal: bool, mask: Any, scale: Any
) -> list[Value | None]:
    return n.for_inference(_attention(n, query, key, value, mask, dropout, is_causal, scale))


def _cuda_attention(
    n: Node, query: Value, key: Value, value: Value, mask: Value | None, *options: Any
) -> list[Value | None]:
    _, dropout, is_causal, *_, scale = options
    return n.for_inference(_attention(n, query, key, value, mask, dropout, is_causal, scale))


def _flash_attention(
    n: Node, query: Value, key: Value, value: Value, dropout: float, is_causal: bool, _: bool, scale: Any
) -> list[Value | None]:
    """Unlike the other kernels, this one lines up the last query with the last key."""
    mask, earlier = None, key.shape[-2] - query.shape[-2]
    if is_causal and earlier != 0:
        mask, is_causal = key.positions(-2).move_axis(-2, -1) <= query.positions(-2) + earlier, False
    return n.for_inference(_attention(n, query, key, value, mask, dropout, is_causal, scale))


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

    q, k, v = by_head(0, query), by_head(1, key), by_head(2, value)
    if mask is not None and mask_type == _PADDING_MASK:
        mask = mask.reshape([mask.shape[0], 1, 1, mask.shape[1]])
    is_seen = [] if mask is None else [~mask.cast(torch.bool)]
    mixed = q.call("nn.attention", k, v, *is_seen, has_mask=bool(is_seen))
    y = linear(mixed.move_axis(1, 2).reshape(query.shape), output_weights, output_bias)
    if not needs_shares:
        return [y, n.full([0], 0)]
    scores = q @ k.move_axis(-1, -2) * (width // heads) ** -0.5
    shares = (where(is_seen[0], scores, -math.inf) if is_seen else scores).call("softmax", axis=-1)
    return [y, shares.call("mean", axis=1) if averages_shares else shares]


def _encoder_layer(n: Node, x: Value, *arguments: Any) -> Value:
    attention, (uses_gelu, is_norm_first, epsilon), norms = arguments[:6], arguments[6:9], arguments[9:13]
    up, up_bias, down, down_bias, mask, mask_type = arguments[13:]

    def attend(x: Value) -> Value:
        rest: tuple[Any, ...] = *attention, mask, False, False, mask_type
        return _multi_head_attention(n, x, x, x, *rest)[0]

    def feed_forward(x: Value) -> Value:
        return linear(linear(x, up, up_bias).call("gelu" if uses_gelu else "relu"), down, down_bias)

    for block, weight, bias in zip((attend, feed_forward), norms[::2], norms[1::2], strict=True):
        if is_norm_first:
            x = x + block(layer_norm(n, x, x.shape[-1:], weight, bias, epsilon)[0])
        else:
            x = layer_norm(n, x + block(x), x.shape[-1:], weight, bias, epsilon)[0]
    return x


CONVERTERS: Converters = {
    "_native_multi_head_attention": _multi_head_attention,
    "_scaled_dot_product_cudnn_attention _scaled_dot_product_efficient_attention": _cuda_attention,
    "_scaled_dot_product_flash_attention": _flash_attention,
    "_scaled_dot_product_flash_attention_for_cpu": _cpu_attention,
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "scaled_dot_product_attention": _attention,
}
