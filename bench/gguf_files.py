"""Writes a `transformers` model as llama.cpp's converter would, with the `gguf` package."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np

# From a tensor's name in the file and its f32 elements, to what is stored and its format.
Store = Callable[[str, np.ndarray], tuple[np.ndarray, gguf.GGMLQuantizationType]]
ARCHITECTURES = {"mistral": "llama", "gemma3_text": "gemma3"}


def stored_as(kind: gguf.GGMLQuantizationType) -> Store:
    def store(_name: str, array: np.ndarray) -> tuple[np.ndarray, gguf.GGMLQuantizationType]:
        own = kind if array.ndim == 2 else gguf.GGMLQuantizationType.F32
        return gguf.quantize(array, own), own

    return store


def _add_settings(writer: gguf.GGUFWriter, config: Any) -> None:
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    if config.model_type == "gpt2":
        writer.add_feed_forward_length(4 * config.hidden_size)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
        return
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(head_size * rope.get("partial_rotary_factor", 1)))
    for name in ("sliding_window", "attn_logit_softcapping", "final_logit_softcapping"):
        if value := getattr(config, name, None):
            getattr(writer, f"add_{name}")(value)


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Any, splitter: str) -> None:
    """One that merges bytes."""
    saved = json.loads(tokenizer.backend_tokenizer.to_str())
    special = {token["id"] for token in saved["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
    writer.add_token_types([3 if i in special else 1 for i in range(len(tokenizer))])
    writer.add_token_merges([" ".join(pair) for pair in saved["model"]["merges"]])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def _restated(name: str, array: np.ndarray, architecture: str, config: Any) -> np.ndarray:
    if architecture == "llama" and (".attn_q." in name or ".attn_k." in name):
        heads = config.num_attention_heads if ".attn_q." in name else config.num_key_value_heads
        return array.reshape(heads, 2, -1, *array.shape[1:]).swapaxes(1, 2).reshape(array.shape)
    if architecture.startswith("gemma") and name.endswith("norm.weight"):
        return array + 1
    return np.ascontiguousarray(array.T) if architecture == "gpt2" and name.startswith("blk.") else array


def write(
    path: Path,
    network: Any,
    store: Store = stored_as(gguf.GGMLQuantizationType.F32),  # noqa: B008
    tokenizer: Any = None,
    splitter: str = "gpt-2",
    change: Callable[[gguf.GGUFWriter], None] = lambda writer: None,
    **options: Any,
) -> Path:
    config = network.config
    architecture = ARCHITECTURES.get(config.model_type, config.model_type)
    number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, config.num_hidden_layers)
    writer = gguf.GGUFWriter(path, architecture, **options)
    _add_settings(writer, config)
    if tokenizer is not None:
        _add_tokenizer(writer, tokenizer, splitter)
    for own, parameter in network.named_parameters():
        name = names.get_name(own, (".weight", ".bias"))
        array, kind = store(name, _restated(name, parameter.detach().float().numpy(), architecture, config))
        writer.add_tensor(name, array, raw_dtype=kind)
    change(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
