"""The frequencies of rotary position embeddings, and the ways in which long contexts stretch them."""

import math
from collections.abc import Callable

import numpy as np

from ferrule._errors import FormatError
from ferrule.llm._decoder import Rotary
from ferrule.llm._settings import Settings
from ferrule.llm._weights import Array

ORIGINAL = "original_max_position_embeddings"

# From the settings, the plain frequencies and the context, to the frequencies and the magnitude.
Stretch = Callable[[Settings, Array, int], tuple[Array, float]]


def _slowed(plain: Array, factor: float, kept: Array) -> Array:
    """Each frequency is divided by the factor, but for the share of it that is `kept`."""
    slowed: Array = plain * (1 / factor + np.clip(kept, 0, 1) * (1 - 1 / factor))
    return slowed


def _factor(rope: Settings) -> float:
    return rope.number("factor", rope.size("max_position_embeddings") / rope.size(ORIGINAL))


def _llama3(rope: Settings, plain: Array, _context: int) -> tuple[Array, float]:
    turns = plain * rope.size(ORIGINAL) / math.tau
    low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    return _slowed(plain, rope.number("factor"), (turns - low) / max(high - low, 1e-9)), 1


def _yarn(rope: Settings, plain: Array, _context: int) -> tuple[Array, float]:
    factor, pairs = _factor(rope), len(plain)

    def pair_that_turns(times: float) -> float:
        return pairs * math.log(rope.size(ORIGINAL) / (times * math.tau), rope.number("rope_theta"))

    def magnitude(weight: float) -> float:
        return 1 + 0.1 * weight * max(math.log(factor), 0)

    fast, slow = pair_that_turns(rope.number("beta_fast", 32)), pair_that_turns(rope.number("beta_slow", 1))
    if rope.get("truncate", bool, True):
        fast, slow = math.floor(fast), math.ceil(slow)
    fast, slow = max(fast, 0), min(slow, 2 * pairs - 1)
    usual = magnitude(1)
    if rope.values.get("mscale") and rope.values.get("mscale_all_dim"):
        usual = magnitude(rope.number("mscale")) / magnitude(rope.number("mscale_all_dim"))
    kept = 1 - (np.arange(pairs) - fast) / (slow - fast or 1e-3)
    return _slowed(plain, factor, kept), rope.number("attention_factor", usual)


def _longrope(rope: Settings, plain: Array, context: int) -> tuple[Array, float]:
    original = rope.size(ORIGINAL)
    factors = rope.numbers("long_factor" if context > original else "short_factor", len(plain))
    usual = math.sqrt(1 + math.log(max(_factor(rope), 1), max(original, 2)))
    return plain / factors, rope.number("attention_factor", usual)


STRETCHES: dict[str, Stretch] = {
    "default": lambda rope, plain, context: (plain, 1),
    "dynamic": lambda rope, plain, context: (plain, 1),  # It acts only past the model's context.
    "linear": lambda rope, plain, context: (plain / rope.number("factor"), 1),
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
    "su": _longrope,
}


def usual_context(rope: Settings) -> int:
    """LongRoPE has other frequencies for long texts, which serve short ones less well."""
    is_long = rope.choice("rope_type", STRETCHES) is _longrope
    return rope.size(ORIGINAL if is_long else "max_position_embeddings")


def rotary_of(rope: Settings, head_size: int, context: int) -> Rotary:
    features, base = (
        int(head_size * rope.number("partial_rotary_factor", 1) + 1e-6),
        rope.number("rope_theta"),
    )
    if features % 2 or not 0 < features <= head_size or base <= 1:
        raise FormatError(f"{rope.source} turns {features} of {head_size} features, with a base of {base}")
    plain = base ** (-np.arange(0, features, 2) / features)
    frequencies, magnitude = rope.choice("rope_type", STRETCHES)(rope, plain, context)
    return Rotary(tuple(frequencies.tolist()), magnitude)
