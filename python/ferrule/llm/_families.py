"""From the settings of each family, as `config.json` names them, to a `Decoder`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ferrule._errors import FormatError, InvalidValueError
from ferrule.llm._decoder import Decoder, Layer
from ferrule.llm._rotary import ORIGINAL, rotary_of, usual_context
from ferrule.llm._settings import Settings

MOST_LAYERS, LARGEST_HEAD = 1024, 4096
ACTIVATIONS = {
    **dict.fromkeys(["silu", "swish"], "silu"),
    **dict.fromkeys(["gelu_new", "gelu_pytorch_tanh", "gelu_fast"], "gelu_tanh"),
    "gelu": "gelu",
    "relu": "relu",
}
# Each of these would change the result, if it were set.
REFUSED = (
    "quantization_config",
    "add_cross_attention",
    "scale_attn_by_inverse_layer_idx",
    "use_bidirectional_attention",
    "dual_chunk_attention_config",
    "per_layer_config",
)
QKV = frozenset(["attn_q", "attn_k", "attn_v"])
SLIDING, FULL = "sliding_attention", "full_attention"


def _context(asked: int | None, usual: int, most: int) -> int:
    if asked is not None and asked > most:
        raise InvalidValueError(f"context cannot be {asked}, as the model was made for at most {most} tokens")
    return asked or usual


def _rope(config: Settings, kind: str) -> Settings:
    """Newer files have all of it in `rope_parameters`, perhaps for each kind of layer."""
    key = "rope_scaling" if config.values.get("rope_scaling") else "rope_parameters"
    rope, base = config.within(key), config.number("rope_theta", 10000)
    if rope.has(kind):
        rope = rope.within(kind)
    elif kind == SLIDING and config.has("rope_local_base_freq"):
        rope = Settings({}, rope.source)
    if kind == SLIDING:
        base = config.number("rope_local_base_freq", base)
    longest = config.size("max_position_embeddings")
    rope = rope.over(
        {
            "rope_type": rope.get("type", str, "default"),
            "rope_theta": base,
            "partial_rotary_factor": config.number("partial_rotary_factor", 1),
            "max_position_embeddings": longest,
            ORIGINAL: longest,
        }
    )
    return Settings({**rope.values, ORIGINAL: config.size(ORIGINAL, rope.size(ORIGINAL))}, rope.source)


def _llama(config: Settings, context: int | None, slides: Callable[[int], bool] | None = None) -> Decoder:
    """The others are this with changes. `slides` says which layers have the window, if the file does not."""
    config = config.over({"hidden_act": "silu", "max_position_embeddings": 2048})
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    key_heads, head_size = config.size("num_key_value_heads", heads), config.size("head_dim", width // heads)
    if heads % key_heads or head_size > LARGEST_HEAD:
        raise FormatError(
            f"{config.source} has {heads} heads of {head_size} features, and {key_heads} of keys"
        )

    count = config.size("num_hidden_layers", most=MOST_LAYERS)
    kinds = [SLIDING if slides and config.has("sliding_window") and slides(i) else FULL for i in range(count)]
    kinds = config.get("layer_types", list, kinds)
    if len(kinds) != count or any(kind not in (FULL, SLIDING if slides else FULL) for kind in kinds):
        raise config.refuse("layer_types")
    context = _context(context, usual_context(_rope(config, FULL)), config.size("max_position_embeddings"))
    layers = {
        kind: Layer(
            rotary_of(_rope(config, kind), head_size, context),
            config.size("sliding_window") if kind == SLIDING else None,
        )
        for kind in set(kinds)
    }

    biased = QKV | {"attn_output"} if config.get("attention_bias", bool, False) else frozenset()
    if config.get("mlp_bias", bool, False):
        biased |= {"ffn_gate", "ffn_up", "ffn_down"}
    return Decoder(
        config.size("vocab_size"),
        width,
        config.size("intermediate_size"),
        heads,
        key_heads,
        head_size,
        context,
        tuple(layers[kind] for kind in kinds),
        config.choice("hidden_act", ACTIVATIONS),
        config.number("rms_norm_eps", 1e-6),
        config.get("tie_word_embeddings", bool, False),
        biased=biased,
    )


def _mistral(config: Settings, context: int | None) -> Decoder:
    defaults = {"sliding_window": 4096, "num_key_value_heads": 8, "max_position_embeddings": 131072}
    return _llama(config.over(defaults), context, lambda _: True)


def _qwen(config: Settings, context: int | None) -> Decoder:
    config = config.over({"sliding_window": 4096, "max_position_embeddings": 32768})
    slides, first = config.get("use_sliding_window", bool, False), config.get("max_window_layers", int, 28)
    return _llama(config, context, lambda i: slides and i >= first)


def _qwen2(config: Settings, context: int | None) -> Decoder:
    return replace(_qwen(config, context), biased=QKV)


def _qwen3(config: Settings, context: int | None) -> Decoder:
    return replace(_qwen(config.over({"head_dim": 128}), context), norms_heads=True)


def _gemma(config: Settings, context: int | None, slides: Callable[[int], bool] | None = None) -> Decoder:
    defaults = {"head_dim": 256, "tie_word_embeddings": True, "max_position_embeddings": 8192}
    decoder = _llama(config.over({"hidden_act": "gelu_pytorch_tanh", **defaults}), context, slides)
    # The first release said gelu, and meant its approximation.
    activation = "gelu_tanh" if decoder.activation == "gelu" else decoder.activation
    return replace(decoder, activation=activation, embedding_scale=math.sqrt(decoder.width))


def _later_gemma(config: Settings, context: int | None, period: int) -> Decoder:
    defaults = {"num_attention_heads": 8, "num_key_value_heads": 4, "sliding_window": 4096}
    config = config.over({"hidden_activation": "gelu_pytorch_tanh", **defaults})
    return replace(
        _gemma(config, context, lambda i: (i + 1) % period != 0),
        activation=config.choice("hidden_activation", ACTIVATIONS),
        norms_outputs=True,
        score_scale=config.number("query_pre_attn_scalar", 256) ** -0.5,
        score_cap=config.number("attn_logit_softcapping", 0),
        logit_cap=config.number("final_logit_softcapping", 0),
    )


def _gemma2(config: Settings, context: int | None) -> Decoder:
    return _later_gemma(
        config.over({"attn_logit_softcapping": 50, "final_logit_softcapping": 30}), context, 2
    )


def _gemma3(config: Settings, context: int | None) -> Decoder:
    if config.has("attn_logit_softcapping"):
        raise config.refuse("attn_logit_softcapping")
    bases = {"rope_theta": 1e6, "rope_local_base_freq": 1e4}
    config = config.over({"vocab_size": 262208, "max_position_embeddings": 131072, **bases})
    return replace(_later_gemma(config, context, config.size("sliding_window_pattern", 6)), norms_heads=True)


def _phi3(config: Settings, context: int | None) -> Decoder:
    config = config.over({"rms_norm_eps": 1e-5, "max_position_embeddings": 4096, ORIGINAL: 4096})
    if (scaling := config.within("rope_scaling")).values.get(
        "type"
    ) == "yarn":  # Its first name for LongRoPE.
        config = Settings({**config.values, "rope_scaling": {**scaling.values, "type": "su"}}, config.source)
    return _llama(config, context, lambda _: True)


def _gpt2(config: Settings, context: int | None) -> Decoder:
    width, heads, positions = config.size("n_embd"), config.size("n_head"), config.size("n_positions", 1024)
    return Decoder(
        config.size("vocab_size"),
        width,
        config.size("n_inner", 4 * width),
        heads,
        heads,
        width // heads,
        _context(context, positions, positions),
        (Layer(None),) * config.size("n_layer", most=MOST_LAYERS),
        config.over({"activation_function": "gelu_new"}).choice("activation_function", ACTIVATIONS),
        config.number("layer_norm_epsilon", 1e-5),
        config.get("tie_word_embeddings", bool, True),
        is_gated=False,
        centres_norms=True,
        biased=QKV | {"attn_output", "ffn_up", "ffn_down", "attn_norm", "ffn_norm", "output_norm"},
        learnt_positions=positions,
        score_scale=None if config.get("scale_attn_weights", bool, True) else 1,
    )


FAMILIES: dict[str, Callable[[Settings, Any], Decoder]] = {
    "llama": _llama,
    "mistral": _mistral,
    "qwen2": _qwen2,
    "qwen3": _qwen3,
    "gemma": _gemma,
    "gemma2": _gemma2,
    "gemma3_text": _gemma3,
    "phi3": _phi3,
    "gpt2": _gpt2,
}


def decoder_of(config: Settings, context: int | None) -> Decoder:
    describe = config.choice("model_type", FAMILIES)
    if refused := next(filter(config.values.get, REFUSED), None):
        raise config.refuse(refused)
    return describe(config, context)
