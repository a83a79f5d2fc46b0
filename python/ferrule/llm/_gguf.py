"""Reads a GGUF model, by restating its settings as `config.json` would have them."""

from dataclasses import replace
from typing import Any

import numpy as np

from ferrule._errors import FormatError
from ferrule.llm._decoder import EMBEDDING, HEAD, Checkpoint, Decoder
from ferrule.llm._families import QKV, decoder_of
from ferrule.llm._gguf_file import read_file
from ferrule.llm._gguf_tokenizer import vocabulary_of
from ferrule.llm._rotary import ORIGINAL
from ferrule.llm._settings import Settings
from ferrule.llm._weights import Tensor, as_floats

ARCHITECTURES = {name: name for name in ("llama", "qwen2", "qwen3", "gemma", "gemma2", "phi3", "gpt2")}
ARCHITECTURES["gemma3"] = "gemma3_text"

# Each key after the architecture's name, and the settings that it stands for.
SETTINGS = {
    "block_count": "num_hidden_layers n_layer",
    "context_length": "max_position_embeddings n_positions",
    "embedding_length": "hidden_size n_embd",
    "feed_forward_length": "intermediate_size n_inner",
    "attention.head_count": "num_attention_heads n_head",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.layer_norm_epsilon": "layer_norm_epsilon",
    "attention.sliding_window": "sliding_window",
    "attention.sliding_window_pattern": "sliding_window_pattern",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "rope.freq_base": "rope_theta",
    "rope.freq_base_swa": "rope_local_base_freq",
    "rope.scaling.original_context_length": ORIGINAL,
}
ROPE_SETTINGS = {
    "rope.scaling.type": "rope_type",
    "rope.scaling.factor": "factor",
    "rope.scaling.attn_factor": "attention_factor",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
}
# The tensors' shapes tell these, or they change nothing.
IMPLIED = ("vocab_size", "attention.value_length", "rope.dimension_count", "rope.scaling.finetuned")
HARMLESS = {"attention.causal": True, "expert_count": 0, "expert_used_count": 0, "pooling_type": 0}
# The Gemmas of 27B scale their scores by the width, and a file tells that only by its number of layers.
LARGEST_GEMMAS = {"gemma2": 46, "gemma3_text": 62}


def _factors(tensors: dict[str, Tensor], name: str) -> list[float] | None:
    tensor = tensors.pop(f"{name}.weight", None)
    return None if tensor is None else as_floats(tensor.read()).ravel().tolist()


def _config(own: Settings, family: str, tensors: dict[str, Tensor]) -> Settings:
    for key, value in own.values.items():
        if key not in (*SETTINGS, *ROPE_SETTINGS, *IMPLIED) and HARMLESS.get(key) != value:
            raise own.refuse(key)
    if EMBEDDING not in tensors:
        raise FormatError(f"tensor {EMBEDDING!r} of {own.source} is missing")
    # A zero turns a setting off.
    config: dict[str, Any] = {
        name: own.values[key] or None
        for key, names in SETTINGS.items()
        if own.has(key)
        for name in names.split()
    }
    width, heads = own.size("embedding_length"), own.size("attention.head_count")
    head_size = own.size("attention.key_length", max(width // heads, 1))
    is_largest = own.size("block_count") == LARGEST_GEMMAS.get(family)

    rope = {name: own.values[key] for key, name in ROPE_SETTINGS.items() if own.values.get(key)}
    if rope.get("rope_type") == "none":
        rope = {}
    if long := _factors(tensors, "rope_factors_long"):
        rope |= {
            "rope_type": "longrope",
            "long_factor": long,
            "short_factor": _factors(tensors, "rope_factors_short"),
        }
    elif "factor" in rope:
        rope.setdefault("rope_type", "linear")
    restated = {
        "model_type": family,
        "vocab_size": tensors[EMBEDDING].shape[0],
        "tie_word_embeddings": HEAD not in tensors,
        "head_dim": head_size,
        "num_key_value_heads": heads,
        "query_pre_attn_scalar": width / heads if is_largest else head_size,
        "partial_rotary_factor": own.size("rope.dimension_count", head_size) / head_size,
        "rope_scaling": rope,
    }
    return Settings(restated | config, own.source)


def _with_own_rotary(decoder: Decoder, factors: Settings, interleaved: bool) -> Decoder:
    layers = []
    for layer in decoder.layers:
        if rotary := layer.rotary:
            frequencies = np.array(rotary.frequencies)
            if factors.has("rope_freqs"):
                frequencies /= factors.numbers("rope_freqs", len(frequencies))
            rotary = replace(rotary, frequencies=tuple(frequencies.tolist()), interleaved=interleaved)
        layers.append(replace(layer, rotary=rotary))
    return replace(decoder, layers=tuple(layers))


def read_gguf(path: str, context: int | None) -> Checkpoint:
    values, tensors = read_file(path)
    whole = Settings(values, repr(path))
    family, prefix = whole.choice("general.architecture", ARCHITECTURES), f"{values['general.architecture']}."
    own = {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
    decoder = decoder_of(_config(Settings(own, whole.source), family, tensors), context)

    # A Llama's queries and keys were reordered for the file, so that the two of a pair are neighbours.
    factors = Settings({"rope_freqs": _factors(tensors, "rope_freqs")}, whole.source)
    decoder = _with_own_rotary(decoder, factors, interleaved=family == "llama")
    biased = {name.split(".")[-2] for name in tensors if name.endswith(".bias")}
    decoder = replace(decoder, biased=frozenset(biased | (QKV if "attn_qkv" in biased else set())))
    return Checkpoint(whole.source, decoder, tensors, vocabulary_of(whole))
