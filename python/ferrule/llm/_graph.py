"""Writes a decoder in the graph IR. Its activations are f32[position, batch, feature]."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ferrule import _core, ir, ops
from ferrule.llm._decoder import EMBEDDING, Decoder, Layer, Rotary
from ferrule.llm._weights import Blocks, Weight

# From queries, keys and values of [position, batch, head, feature], to [batch, head, position, feature].
Attend = Callable[[ir.Expr, ir.Expr, ir.Expr], ir.Expr]


def _call(op: str, *operands: Any, **attrs: Any) -> ir.Expr:
    return ir.OpCall(op, operands, attrs)


def _constant(array: Any) -> ir.Expr:
    """Unlike `ir.Constant`, this copies nothing."""
    constant: ir.Expr = _core.Builder.constant(np.require(array, requirements="C"))
    return constant


def _decoded(weight: Weight) -> ir.Expr:
    if not isinstance(weight, Blocks):
        return ops.cast(_constant(weight), "float32")
    levels, (rows, stored) = _constant(weight.stored), weight.stored.shape
    if weight.bits <= 4:
        halves = ops.shr(ops.reshape(levels, (rows, stored, 1)), _constant(np.array([0, 4], np.uint8)))
        levels = ops.slice(ops.reshape(halves, (rows, 2 * stored)), (0, 0), weight.shape, (1, 1))
    bits = weight.bits
    if weight.table is not None:
        levels, bits = ops.take(_constant(weight.table), ops.cast(levels & 15, "int32")), 8
    parameters = [_decoded(weight.scales), _constant(np.uint8(weight.zero))]
    if weight.offsets is not None:
        parameters.append(_decoded(weight.offsets))
    return _call("quant.dequantize", levels, *parameters, bits=bits, axis=1, block=weight.block)


class _Writer:
    """Remembers the input of each matrix, by that matrix's name."""

    def __init__(
        self, decoder: Decoder, weight: Callable[[str], ir.Expr], positions: ir.Expr, rows: Any
    ) -> None:
        self.decoder, self.weight, self.positions, self.rows = decoder, weight, positions, rows
        self.inputs: dict[str, ir.Expr] = {}
        self._known_angles: dict[Rotary, tuple[ir.Expr, ir.Expr]] = {}

    def _biased(self, x: ir.Expr, name: str) -> ir.Expr:
        return x + self.weight(f"{name}.bias") if name.rpartition(".")[2] in self.decoder.biased else x

    def project(self, x: ir.Expr, name: str) -> ir.Expr:
        self.inputs[name] = x
        return self._biased(
            _call("nn.linear", _call("quant.allow_rounding", x), self.weight(f"{name}.weight")), name
        )

    def norm(self, x: ir.Expr, name: str) -> ir.Expr:
        x = ops.standardize(x, -1, self.decoder.epsilon, self.decoder.centres_norms)
        return self._biased(x * self.weight(f"{name}.weight"), name)

    def _angles(self, rotary: Rotary) -> tuple[ir.Expr, ir.Expr]:
        """Their cosines and sines."""
        if rotary not in self._known_angles:
            positions = ops.expand_dims(ops.cast(self.positions, "float32"), (2, 3))
            angles = positions * _constant(np.array(rotary.frequencies, np.float32))
            self._known_angles[rotary] = (
                ops.cos(angles) * rotary.magnitude,
                ops.sin(angles) * rotary.magnitude,
            )
        return self._known_angles[rotary]

    def _heads(self, x: ir.Expr, name: str, count: int, rotary: Rotary | None) -> ir.Expr:
        x = ops.reshape(self.project(x, name), (*self.rows, count, self.decoder.head_size))
        if self.decoder.norms_heads and not name.endswith("attn_v"):
            x = self.norm(x, f"{name}_norm")
        return (
            x
            if rotary is None
            else _call("nn.rotary", x, *self._angles(rotary), interleaved=rotary.interleaved)
        )

    def attention(self, q: ir.Expr, k: ir.Expr, v: ir.Expr, end: ir.Expr, layer: Layer) -> ir.Expr:
        """Each query's own key is the one before its `end`."""
        seen = self.positions + 1 if layer.window is None else ops.minimum(self.positions + 1, layer.window)
        scores = {"scale": self.decoder.score_scale, "soft_cap": float(self.decoder.score_cap)}
        return _call("nn.attention", _by_head(q), k, v, end - seen, end, has_span=True, **scores)

    def layer(self, x: ir.Expr, prefix: str, layer: Layer, attend: Attend) -> ir.Expr:
        decoder = self.decoder

        def added(x: ir.Expr, change: ir.Expr, norm: str) -> ir.Expr:
            return ops.add(x, self.norm(change, prefix + norm) if decoder.norms_outputs else change)

        normed = self.norm(x, f"{prefix}attn_norm")
        heads = attend(
            self._heads(normed, f"{prefix}attn_q", decoder.heads, layer.rotary),
            self._heads(normed, f"{prefix}attn_k", decoder.key_heads, layer.rotary),
            self._heads(normed, f"{prefix}attn_v", decoder.key_heads, None),
        )
        merged = ops.reshape(
            ops.transpose(heads, (2, 0, 1, 3)), (*self.rows, decoder.heads * decoder.head_size)
        )
        x = added(x, self.project(merged, f"{prefix}attn_output"), "post_attention_norm")

        normed = self.norm(x, f"{prefix}ffn_norm")
        inner = self.project(normed, prefix + ("ffn_gate" if decoder.is_gated else "ffn_up"))
        inner = (
            inner * ops.sigmoid(inner) if decoder.activation == "silu" else _call(decoder.activation, inner)
        )
        if decoder.is_gated:
            inner = inner * self.project(normed, f"{prefix}ffn_up")
        return added(x, self.project(inner, f"{prefix}ffn_down"), "post_ffw_norm")

    def embed(self, tokens: ir.Expr) -> ir.Expr:
        x: ir.Expr = ops.take(self.weight(EMBEDDING), tokens) * self.decoder.embedding_scale
        return (
            x + ops.take(self.weight("position_embd.weight"), self.positions)
            if self.decoder.learnt_positions
            else x
        )


def _by_head(x: ir.Expr) -> ir.Expr:
    return ops.transpose(x, (1, 2, 0, 3))


def step_function(
    decoder: Decoder, weights: Mapping[str, Weight], cache_dtype: str, batch: int = 1
) -> ir.Function:
    """Reads tokens that follow `start` others. It gives the logits of the `wanted` ones, and the cache.

    The keys of all layers are one tensor, in which each layer has an equal share of the slots. So are the
    values. A query's span then picks out its layer, and a call has only two arrays to donate.
    """
    length, slots = ir.size("length"), ir.size("slots")
    tokens, start = (
        ir.Var("tokens", ir.TensorType((length, batch), "int64")),
        ir.Var("start", ir.TensorType((), "int64")),
    )
    wanted = ir.Var("wanted", ir.TensorType(("wanted",), "int64"))
    cache_type = ir.TensorType((batch, decoder.key_heads, slots, decoder.head_size), cache_dtype)
    params = [tokens, start, wanted, ir.Var("keys", cache_type), ir.Var("values", cache_type)]

    positions = ops.iota((length, 1)) + start
    writer = _Writer(
        decoder, functools.cache(lambda name: _decoded(weights[name])), positions, (length, batch)
    )
    share = ops.values("int64", (), [slots // len(decoder.layers)])
    cache: list[ir.Expr] = list(params[3:])

    def attend(layer: Layer, places: ir.Expr, q: ir.Expr, *new: ir.Expr) -> ir.Expr:
        for i, part in enumerate(new):
            cache[i] = ops.scatter_nd(cache[i], places, ops.cast(part, cache_dtype), axes=(2,))
        return writer.attention(
            q, ops.cast(cache[0], "float32"), ops.cast(cache[1], "float32"), places + 1, layer
        )

    x, places = writer.embed(tokens), positions
    for number, layer in enumerate(decoder.layers):
        x, places = (
            writer.layer(x, f"blk.{number}.", layer, functools.partial(attend, layer, places)),
            places + share,
        )
    logits = writer.project(
        writer.norm(ops.take(x, wanted), "output_norm"), decoder.head.removesuffix(".weight")
    )
    if decoder.logit_cap:
        logits = ops.tanh(logits / decoder.logit_cap) * decoder.logit_cap
    return ir.Function(params, ir.Tuple([logits, *cache]))


class Probe(NamedTuple):
    """A part of the decoder whose weights are inputs, and which reads whole texts."""

    function: ir.Function  # It gives the activations that it passes on, and then the inputs of its matrices.
    readers: list[list[str]]  # For each of those inputs, the matrices that it meets.


def _probe(decoder: Decoder, first: ir.Var, write: Callable[[_Writer], ir.Expr]) -> Probe:
    params, shapes = [first], decoder.shapes() | decoder.layer_shapes()

    @functools.cache
    def weight(name: str) -> ir.Expr:
        params.append(ir.Var(name, ir.TensorType(shapes[name], "float32")))
        return params[-1]

    rows = ir.size("length"), ir.size("batch")
    writer = _Writer(decoder, weight, ops.iota((rows[0], 1)), rows)
    result = write(writer)
    readers: dict[int, list[str]] = {}
    for name, x in writer.inputs.items():
        readers.setdefault(id(x), []).append(name)
    inputs = [writer.inputs[names[0]] for names in readers.values()]
    return Probe(ir.Function(params, ir.Tuple([result, *inputs])), list(readers.values()))


def _activations(decoder: Decoder) -> ir.Var:
    return ir.Var("x", ir.TensorType((ir.size("length"), ir.size("batch"), decoder.width), "float32"))


def embedding_probe(decoder: Decoder) -> Probe:
    tokens = ir.Var("x", ir.TensorType((ir.size("length"), ir.size("batch")), "int64"))
    return _probe(decoder, tokens, lambda writer: writer.embed(tokens))


def layer_probe(decoder: Decoder, layer: Layer) -> Probe:
    def write(writer: _Writer) -> ir.Expr:
        def attend(q: ir.Expr, k: ir.Expr, v: ir.Expr) -> ir.Expr:
            return writer.attention(q, _by_head(k), _by_head(v), writer.positions + 1, layer)

        return writer.layer(x, "", layer, attend)

    x = _activations(decoder)
    return _probe(decoder, x, write)


def last_norm_probe(decoder: Decoder) -> Probe:
    x = _activations(decoder)
    return _probe(decoder, x, lambda writer: writer.norm(x, "output_norm"))
