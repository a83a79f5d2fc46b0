"""Decides how each tensor is stored, and calibrates the rounding on text."""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np

from ferrule._compile import compile
from ferrule._errors import InvalidValueError
from ferrule._model import Model
from ferrule.llm import _graph
from ferrule.llm._decoder import Checkpoint, Decoder
from ferrule.llm._extras import need
from ferrule.llm._rounding import BLOCK, Inputs, quantise
from ferrule.llm._sampling import draw
from ferrule.llm._weights import Array, Weight, as_floats

FLOATS = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
LEVELS = {"q8": 8, "q4": 4}

# The matrices that lose most at 4 bits get more, in this order, while the whole stays within the budget.
WIDER = [("head", 5), ("attn_v", 6), ("head", 6), ("attn_k", 5), ("ffn_down", 5)]
BUDGET = 5.35  # Bits a weight. With its code and its tokenizer, a file then has at most 5.5.

# Calibration takes so many texts at a time, of this length.
TEXTS, LENGTH = 16, 256


def _choose_bits(checkpoint: Checkpoint, least: int) -> dict[str, int]:
    """For the matrices that are not quantised already."""
    tensors, head = checkpoint.tensors, checkpoint.decoder.head
    sizes = {name: math.prod(tensor.shape) for name, tensor in tensors.items() if len(tensor.shape) == 2}
    parts = {name: "head" if name == head else name.split(".")[-2] for name in sizes}
    bits = {name: 8 if part == "position_embd" else least for name, part in parts.items()}
    for part, more in WIDER:
        tried = bits | {name: max(more, least) for name in sizes if parts[name] == part}
        if np.average(list(tried.values()), weights=list(sizes.values())) + 16 / BLOCK <= BUDGET:
            bits = tried
    return {name: own for name, own in bits.items() if not tensors[name].is_quantised}


def _progress(steps: Any, what: str) -> Iterator[Any]:
    """It shows only on a terminal."""
    yield from need("tqdm").tqdm(steps, f"ferrule: {what}", disable=None, leave=False, delay=0.5)


def _read(checkpoint: Checkpoint, name: str, form: Any = None, inputs: Inputs | None = None) -> Weight:
    """`form` is a number of bits, or a float dtype."""
    tensor = checkpoint.tensors[name]
    try:
        with np.errstate(over="raise"):
            if form is None:
                return tensor.read()
            if isinstance(form, int):
                return tensor.read(lambda rows: quantise(rows, form, inputs))
            return tensor.read(lambda rows: as_floats(rows).astype(form, copy=False))
    except FloatingPointError:
        own = checkpoint.own_names.get(name, name)
        raise InvalidValueError(
            f"tensor {own!r} of {checkpoint.source} has a NaN, or a number too large"
        ) from None


def _read_all(
    checkpoint: Checkpoint, forms: Mapping[str, Any], done: Mapping[str, Weight]
) -> dict[str, Weight]:
    names = _progress([name for name in checkpoint.tensors if name not in done], "reading weights")
    return {name: _read(checkpoint, name, forms.get(name)) for name in names} | dict(done)


def _written_texts(checkpoint: Checkpoint, bits: Mapping[str, int]) -> Array:
    """Tokens that the model draws by its own odds after a random first one, as [position, text]."""
    decoder, random = checkpoint.decoder, np.random.default_rng(0)
    weights = _read_all(checkpoint, dict.fromkeys(bits, 6), {})
    model = compile(_graph.step_function(decoder, weights, "float16", TEXTS), cache=False)
    del weights
    length = min(LENGTH, decoder.context)
    shape = TEXTS, decoder.key_heads, len(decoder.layers) * length, decoder.head_size
    feeds: dict[str, Any] = {
        "wanted": [0],
        "keys": np.zeros(shape, np.float16),
        "values": np.zeros(shape, np.float16),
    }
    tokens = random.integers(decoder.vocabulary, size=(length, TEXTS))
    for start in _progress(range(length - 1), "writing text to calibrate on"):
        feeds |= {"tokens": tokens[start : start + 1], "start": start}
        logits, feeds["keys"], feeds["values"] = model.run(feeds, donate=["keys", "values"])
        tokens[start + 1] = [draw(row, random) for row in logits[0]]
    return tokens


def _cut_into_texts(tokens: list[int], decoder: Decoder) -> Array:
    length = min(LENGTH, decoder.context, len(tokens))
    whole = tokens + tokens[: -len(tokens) % length]
    return np.ascontiguousarray(np.reshape(whole, (-1, length)).T)


def _moments(x: Array) -> Array:
    rows = x.reshape(-1, x.shape[-1])
    moments: Array = rows.T @ rows
    return moments


def _calibrated(checkpoint: Checkpoint, bits: Mapping[str, int], texts: Array) -> dict[str, Weight]:
    """Takes the texts through one layer at a time, so that only that layer is ever in f32."""
    decoder, done = checkpoint.decoder, {}
    batches = [
        np.ascontiguousarray(texts[:, first : first + TEXTS]) for first in range(0, texts.shape[1], TEXTS)
    ]

    def pass_through(model: Model, prefix: str = "") -> list[Any]:
        """Gives the moments of the model's other results."""
        feeds = {port.name: as_floats(_read(checkpoint, prefix + port.name)) for port in model.inputs[1:]}
        totals: list[Any] = [0] * (len(model.outputs) - 1)
        for i, batch in enumerate(batches):
            batches[i], *inputs = model.run({"x": batch, **feeds})
            totals = [total + _moments(x) for total, x in zip(totals, inputs, strict=True)]
        return totals

    def round_all(names: list[str], moments: Any) -> None:
        if not np.isfinite(moments).all():
            raise InvalidValueError(
                f"the inputs of {names[0]!r} in {checkpoint.source} have a NaN or an infinity"
            )
        inputs = Inputs(moments)
        done.update({name: _read(checkpoint, name, bits[name], inputs) for name in names if name in bits})

    @functools.cache
    def compiled(layer: Any) -> tuple[Model, list[list[str]]]:
        function, readers = _graph.layer_probe(decoder, layer)
        return compile(function), readers

    pass_through(compile(_graph.embedding_probe(decoder).function))
    for number in _progress(range(len(decoder.layers)), "calibrating"):
        (model, readers), prefix = compiled(decoder.layers[number]), f"blk.{number}."
        for parts, moments in zip(readers, pass_through(model, prefix), strict=True):
            round_all([f"{prefix}{part}.weight" for part in parts], moments)
    pass_through(compile(_graph.last_norm_probe(decoder).function))
    round_all([decoder.head], sum(map(_moments, batches)))
    return done


def stored_weights(
    checkpoint: Checkpoint, form: str | None, calibration: list[int] | bool
) -> dict[str, Weight]:
    """`calibration` is tokens, or whether the model should write its own."""
    if form not in LEVELS:
        matrices = [name for name, tensor in checkpoint.tensors.items() if len(tensor.shape) == 2]
        return _read_all(checkpoint, dict.fromkeys(matrices, FLOATS[form]) if form else {}, {})
    bits = _choose_bits(checkpoint, LEVELS[form])
    # At 8 bits there is little error to cancel.
    if not calibration or not bits or (calibration is True and form == "q8"):
        return _read_all(checkpoint, bits, {})
    texts = (
        _cut_into_texts(calibration, checkpoint.decoder)
        if isinstance(calibration, list)
        else _written_texts(checkpoint, bits)
    )
    return _read_all(checkpoint, bits, _calibrated(checkpoint, bits, texts))
