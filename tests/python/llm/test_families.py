"""Each family of decoder, from a folder and from GGUF, beside `transformers`."""

import json

import pytest
import torch
import transformers

import ferrule
import gguf_files
from ferrule import llm
from language_models import TOKENS, error_of, fed_in_parts, logits_of, saved, seeded

WINDOW = {"sliding_window": 5}
GEMMA = {"query_pre_attn_scalar": 16, **WINDOW}
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True, "head_dim": 24},
    "mistral": {"num_key_value_heads": 1, **WINDOW},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {},
    "gemma": {},
    "gemma2": {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0, **GEMMA},
    "gemma3_text": {"num_hidden_layers": 6, **GEMMA},
    "phi3": {"partial_rotary_factor": 0.5, **WINDOW},
    "gpt2": {},
}
ORIGINAL = "original_max_position_embeddings"
LONG = {
    "type": "longrope",
    "short_factor": [1.0 + i / 4 for i in range(8)],
    "long_factor": [3.0 + i for i in range(8)],
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_folder(family, tmp_path):
    network = seeded(family, **FAMILIES[family])
    assert error_of(fed_in_parts(llm.compile(saved(network, tmp_path))), logits_of(network)) < 1e-5


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "mistral"])
def test_a_gguf_file(family, tmp_path):
    network = seeded(family, **FAMILIES[family])
    model = llm.compile(gguf_files.write(tmp_path / "model.gguf", network))
    assert error_of(fed_in_parts(model), logits_of(network)) < 1e-5


def restated(folder, dropped=(), **settings):
    config = json.loads((folder / "config.json").read_text())
    config = {key: value for key, value in config.items() if key not in dropped}
    (folder / "config.json").write_text(json.dumps(config | settings))
    return folder


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        (
            "llama",
            {
                "rope_theta": 100.0,
                "rope_scaling": {
                    "rope_type": "llama3",
                    "factor": 8.0,
                    "low_freq_factor": 1.0,
                    "high_freq_factor": 4.0,
                    ORIGINAL: 64,
                },
            },
        ),
        (
            "qwen2",
            {
                "rope_scaling": {"type": "yarn", "factor": 4.0, ORIGINAL: 150},
                "use_sliding_window": True,
                "max_window_layers": 1,
                **WINDOW,
            },
        ),
        (
            "gemma3_text",
            {
                "rope_scaling": {"rope_type": "linear", "factor": 8.0},
                "rope_theta": 500.0,
                "rope_local_base_freq": 20.0,
                "sliding_window_pattern": 2,
                **WINDOW,
            },
        ),
        ("phi3", {"rope_scaling": LONG, ORIGINAL: 32}),
        ("phi3", {"rope_scaling": LONG, ORIGINAL: 16}),
    ],
)
def test_settings_as_earlier_releases_wrote_them(family, settings, tmp_path):
    dropped = ("rope_parameters", "layer_types", "_sliding_window_pattern")
    folder = restated(saved(seeded(family), tmp_path), dropped, **settings)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    model = llm.compile(folder, context=len(TOKENS))
    assert error_of(fed_in_parts(model), logits_of(network.requires_grad_(False))) < 1e-5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_shards_of_16_bit_weights_keep_their_width(dtype, tmp_path):
    network = seeded(vocab_size=8192, tie_word_embeddings=True).to(dtype)
    folder = saved(network, tmp_path / "model", max_shard_size="50KB")
    shards = list(folder.glob("*.safetensors"))
    assert len(shards) > 2
    model = llm.compile(folder)
    model.save(tmp_path / "model.frl")
    assert (tmp_path / "model.frl").stat().st_size < 1.3 * sum(shard.stat().st_size for shard in shards)
    # The cache is in f16, with 11 bits.
    assert error_of(fed_in_parts(model), logits_of(network.float())) < 4 * 2**-11

    shards[1].unlink()
    with pytest.raises(ferrule.FileError, match=f"the shard .*{shards[1].name}.* is missing"):
        llm.compile(folder)


@pytest.fixture(scope="module")
def network():
    return seeded()


@pytest.mark.parametrize(
    ("settings", "kind", "message"),
    [
        ({"model_type": "mixtral"}, ferrule.UnsupportedError, "model_type = 'mixtral'"),
        ({"hidden_act": "relu2"}, ferrule.UnsupportedError, "hidden_act = 'relu2'"),
        ({"rope_scaling": {"type": "spiral"}}, ferrule.UnsupportedError, "rope_type = 'spiral'"),
        ({"quantization_config": {"bits": 4}}, ferrule.UnsupportedError, "quantization_config"),
        ({"layer_types": ["linear_attention"] * 2}, ferrule.UnsupportedError, "layer_types"),
        ({"num_hidden_layers": 1}, ferrule.UnsupportedError, "'model.layers.1.* has no place"),
        ({"num_hidden_layers": 3}, ferrule.FormatError, "'blk.2.attn_q.weight' .* is missing"),
        ({"num_hidden_layers": 10**9}, ferrule.FormatError, "from 1 to 1024"),
        (
            {"intermediate_size": 97},
            ferrule.FormatError,
            r"gate_proj.weight' .* is \[96, 64\], where .* \[97, 64\]",
        ),
        ({"hidden_size": "64"}, ferrule.FormatError, "hidden_size in .* must be"),
        ({"num_key_value_heads": 3}, ferrule.FormatError, "4 heads .* 3 of keys"),
    ],
)
def test_settings_that_are_refused_by_name(network, settings, kind, message, tmp_path):
    with pytest.raises(kind, match=message):
        llm.compile(restated(saved(network, tmp_path), **settings))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", lambda content: content[:-9], "model.safetensors' is cut off"),
        ("model.safetensors", lambda _: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("config.json", lambda content: content[:40], "config.json' is cut off"),
        ("config.json", lambda _: b"[1]", "should hold settings"),
    ],
)
def test_damaged_files(network, name, change, message, tmp_path):
    path = saved(network, tmp_path) / name
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ferrule.FormatError, match=message):
        llm.compile(tmp_path)


def test_a_shard_must_lie_beside_its_index(network, tmp_path):
    folder = saved(network, tmp_path / "model")
    (folder / "model.safetensors").rename(tmp_path / "other.safetensors")
    (folder / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": {"x": "../other.safetensors"}})
    )
    with pytest.raises(ferrule.FormatError, match="not a file beside it"):
        llm.compile(folder)


def test_wrong_arguments(network, tmp_path):
    with pytest.raises(ferrule.FileError, match=r"has no config\.json"):
        llm.compile(tmp_path)
    with pytest.raises(ferrule.FileError, match="No such file"):
        llm.compile(tmp_path / "absent")
    with pytest.raises(ferrule.InvalidValueError, match="the choices are q8, q4"):
        llm.compile(saved(network, tmp_path), "int4")
    with pytest.raises(ferrule.InvalidValueError, match="at most 600"):
        llm.compile(tmp_path, context=601)
