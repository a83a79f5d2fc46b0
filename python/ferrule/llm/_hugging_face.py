"""Reads a model as `transformers` saves it."""

import re
from dataclasses import replace

import numpy as np

from ferrule._errors import FileError
from ferrule.llm._decoder import EMBEDDING, HEAD, Checkpoint, Decoder, Vocabulary
from ferrule.llm._families import decoder_of
from ferrule.llm._folder import Folder
from ferrule.llm._safetensors import read_tensors
from ferrule.llm._settings import Settings
from ferrule.llm._weights import Tensor, as_floats

PARTS = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "self_attn.qkv_proj": "attn_qkv",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "mlp.gate_up_proj": "ffn_up",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "post_feedforward_layernorm": "post_ffw_norm",
    # GPT-2.
    "wte": "token_embd",
    "wpe": "position_embd",
    "ln_f": "output_norm",
    "ln_1": "attn_norm",
    "attn.c_attn": "attn_qkv",
    "attn.c_proj": "attn_output",
    "ln_2": "ffn_norm",
    "mlp.c_fc": "ffn_up",
    "mlp.c_proj": "ffn_down",
}
NAME = re.compile(r"(?:(?:model|transformer|language_model)\.)*(?:(?:layers|h)\.(\d+)\.)?(.*)\.(\w+)")
# What follows from the settings, and the part of Gemma 3 that sees pictures.
UNNEEDED = re.compile(r"rotary_emb\.inv_freq$|\.attn\.(masked_)?bias$|vision_tower\.|multi_modal_projector\.")


def _renamed(name: str, decoder: Decoder) -> str:
    match = NAME.fullmatch(name)
    if match is None or match[2] not in PARTS:
        return name
    layer, part, kind = match.groups()
    part = (
        "post_attention_norm" if decoder.norms_outputs and part == "post_attention_layernorm" else PARTS[part]
    )
    return f"blk.{layer}.{part}.{kind}" if layer else f"{part}.{kind}"


def _restated(tensor: Tensor, name: str, family: str) -> Tensor:
    if family == "gpt2" and name.startswith("blk.") and len(tensor.shape) == 2:
        return Tensor(tensor.shape[::-1], lambda first, end: np.asarray(tensor.read()).T[first:end])
    if family.startswith("gemma") and name.endswith("norm.weight"):  # It stores how far a gain is from 1.
        return Tensor(tensor.shape, lambda first, end: as_floats(tensor.read_rows(first, end)) + 1)
    return tensor


def _are_equal(a: Tensor, b: Tensor) -> bool:
    return (
        a.shape == b.shape
        and len(a.shape) == 2
        and np.array_equal(np.asarray(a.read()), np.asarray(b.read()))
    )


def _chat_template(folder: Folder, settings: Settings) -> str | None:
    template = folder.text("chat_template.jinja") or settings.values.get("chat_template")
    if isinstance(template, list):
        named = [Settings(entry, settings.source) for entry in template]
        return next(
            (entry.get("template", str) for entry in named if entry.get("name", str) == "default"), None
        )
    return template if isinstance(template, str) else None


def _vocabulary(folder: Folder, configs: list[Settings]) -> Vocabulary:
    settings = folder.settings("tokenizer_config.json")
    special = {
        key: token.get("content") if isinstance(token, dict) else token
        for key, token in {**folder.settings("special_tokens_map.json").values, **settings.values}.items()
        if key.endswith("_token")
    }
    ends = [
        config.values.get("eos_token_id") for config in (folder.settings("generation_config.json"), *configs)
    ]
    flat = [token for end in ends for token in (end if isinstance(end, list) else [end])]
    return Vocabulary(
        folder.text("tokenizer.json"),
        f"{folder.source!r} had no tokenizer.json",
        _chat_template(folder, settings),
        {key: token for key, token in special.items() if isinstance(token, str)},
        sorted({token for token in flat if type(token) is int}),
    )


def read_folder(source: str, context: int | None) -> Checkpoint:
    folder = Folder(source)
    whole = config = folder.settings("config.json")
    if not config.values:
        raise FileError(f"{source!r} has no config.json")
    if config.values.get("model_type") == "gemma3":
        inherited = {
            "model_type": "gemma3_text",
            "quantization_config": whole.values.get("quantization_config"),
        }
        config = whole.within("text_config").over(inherited)
    decoder, family = decoder_of(config, context), config.get("model_type", str)

    stored = {name: tensor for name, tensor in read_tensors(folder).items() if not UNNEEDED.search(name)}
    own_names = {_renamed(name, decoder): name for name in stored}
    tensors = {name: _restated(stored[own], name, family) for name, own in own_names.items()}
    if decoder.is_tied and HEAD in tensors:
        head = tensors.pop(HEAD)
        if not _are_equal(tensors.setdefault(EMBEDDING, head), head):
            decoder, tensors[HEAD] = replace(decoder, is_tied=False), head
    return Checkpoint(repr(source), decoder, tensors, _vocabulary(folder, [whole, config]), own_names)
