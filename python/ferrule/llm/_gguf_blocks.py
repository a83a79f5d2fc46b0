"""GGUF's formats of tensor. Each becomes `Blocks` with exactly the same values."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ferrule.llm._weights import Array, Blocks, Weight

# What the 16 levels of IQ4_NL and IQ4_XS stand for.
CURVE = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.int8)


class Format(NamedTuple):
    name: str
    length: int  # The elements of a record.
    record: np.dtype[Any]
    decode: Callable[[Array], Weight]  # From [rows, records].


def _fields(stored: Array, bits: int, run: int) -> Array:
    """Each `run` of bytes gives the lowest field of all its bytes, then the next of all, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields: Array = stored.reshape(len(stored), -1, 1, run) >> shifts & (1 << bits) - 1
    return fields.reshape(len(stored), -1)


def _unsigned(levels: Array) -> Array:
    return levels.astype(np.uint8).reshape(len(levels), -1) ^ np.uint8(128)


def _plain(x: Array, bits: int) -> Blocks:
    """Q4_0, Q4_1, Q5_0 and Q5_1."""
    levels = _fields(x["low"], 4, 16)
    if bits == 5:
        levels |= _fields(x["high"], 1, 1) << 4
    if "offset" in (x.dtype.names or ()):
        return Blocks.of(levels, bits, 32, 0, x["scale"].copy(), x["offset"].copy())
    return Blocks.of(levels, bits, 32, 1 << bits - 1, x["scale"].copy())


def _q8_0(x: Array) -> Blocks:
    return Blocks.of(_unsigned(x["low"]), 8, 32, 128, x["scale"].copy())


# A K-quant has 256 elements in a record, whose blocks' scales are levels themselves.


def _q2_k(x: Array) -> Blocks:
    steps = x["steps"].reshape(len(x), -1)
    scales = Blocks.of(steps & 15, 4, 16, 0, x["scale"].copy())
    return Blocks.of(_fields(x["low"], 2, 32), 2, 16, 0, scales, Blocks.of(steps >> 4, 4, 16, 0, -x["drop"]))


def _q3_k(x: Array) -> Blocks:
    steps = _fields(x["steps"], 4, 8) | _fields(x["high_steps"], 2, 4) << 4
    levels = _fields(x["low"], 2, 32) | _fields(x["high"], 1, 32) << 2
    return Blocks.of(levels, 3, 16, 4, Blocks.of(steps, 8, 16, 32, x["scale"].copy()))


def _q4_or_q5_k(x: Array, bits: int) -> Blocks:
    def parameter(first: Array, rest: Array, scale: Array) -> Blocks:
        """Four steps have a byte each, whose two spare bits top the other four."""
        steps = np.concatenate([first & 63, rest | first >> 6 << 4], -1)
        return Blocks.of(steps.reshape(len(x), -1), 8, 8, 0, scale)

    levels = _fields(x["low"], 4, 32)
    if bits == 5:
        levels |= _fields(x["high"], 1, 32) << 4
    scales = parameter(x["steps"], x["rest"] & 15, x["scale"].copy())
    return Blocks.of(levels, bits, 32, 0, scales, parameter(x["drops"], x["rest"] >> 4, -x["drop"]))


def _q6_k(x: Array) -> Blocks:
    levels = _fields(x["low"], 4, 64) | _fields(x["high"], 2, 32) << 4
    return Blocks.of(levels, 6, 16, 32, Blocks.of(_unsigned(x["steps"]), 8, 16, 128, x["scale"].copy()))


def _on_the_curve(x: Array, scales: Weight) -> Blocks:
    return replace(Blocks.of(_fields(x["low"], 4, 16), 4, 32, 0, scales), table=CURVE)


def _iq4_xs(x: Array) -> Blocks:
    steps = _fields(x["steps"], 4, 1) | _fields(x["high_steps"], 2, 1) << 4
    return _on_the_curve(x, Blocks.of(steps, 8, 8, 32, x["scale"].copy()))


def _record(layout: str) -> np.dtype[Any]:
    """A field is an f16, or else that many bytes."""
    fields = [field.partition(":") for field in layout.split()]
    return np.dtype([(name, f"({count},)u1" if count else "<f2") for name, _, count in fields])


FORMATS = {
    0: Format("F32", 1, np.dtype(np.float32), np.asarray),
    1: Format("F16", 1, np.dtype(np.float16), np.asarray),
    30: Format("BF16", 1, np.dtype(ml_dtypes.bfloat16), np.asarray),
    2: Format("Q4_0", 32, _record("scale low:16"), partial(_plain, bits=4)),
    3: Format("Q4_1", 32, _record("scale offset low:16"), partial(_plain, bits=4)),
    6: Format("Q5_0", 32, _record("scale high:4 low:16"), partial(_plain, bits=5)),
    7: Format("Q5_1", 32, _record("scale offset high:4 low:16"), partial(_plain, bits=5)),
    8: Format("Q8_0", 32, _record("scale low:32"), _q8_0),
    10: Format("Q2_K", 256, _record("steps:16 low:64 scale drop"), _q2_k),
    11: Format("Q3_K", 256, _record("high:32 low:64 steps:8 high_steps:4 scale"), _q3_k),
    12: Format(
        "Q4_K", 256, _record("scale drop steps:4 drops:4 rest:4 low:128"), partial(_q4_or_q5_k, bits=4)
    ),
    13: Format(
        "Q5_K",
        256,
        _record("scale drop steps:4 drops:4 rest:4 high:32 low:128"),
        partial(_q4_or_q5_k, bits=5),
    ),
    14: Format("Q6_K", 256, _record("low:128 high:64 steps:16 scale"), _q6_k),
    20: Format("IQ4_NL", 32, _record("scale low:16"), lambda x: _on_the_curve(x, x["scale"].copy())),
    23: Format("IQ4_XS", 256, _record("scale high_steps:2 steps:4 low:128"), _iq4_xs),
}

# For messages.
OTHER_NAMES = {
    16: "IQ2_XXS",
    17: "IQ2_XS",
    18: "IQ3_XXS",
    19: "IQ1_S",
    21: "IQ3_S",
    22: "IQ2_S",
    29: "IQ1_M",
    34: "TQ1_0",
    35: "TQ2_0",
    39: "MXFP4",
}
