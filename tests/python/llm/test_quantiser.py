"""What `weights="q4"` and `"q8"` cost and keep."""

import gguf
import numpy as np
import pytest
import transformers

import ferrule
import generate_text
from ferrule import llm
from ferrule.llm._rounding import Inputs, quantise
from ferrule.llm._weights import as_floats
from language_models import (
    TEXT,
    TOKENS,
    error_of,
    fed_in_parts,
    greedy_tokens,
    kernels_of,
    logits_of,
    saved,
    seeded,
)


def as_q4_0(matrix):
    return gguf.dequantize(
        gguf.quantize(matrix, gguf.GGMLQuantizationType.Q4_0), gguf.GGMLQuantizationType.Q4_0
    )


def test_fitted_scales_beat_plain_ones(rng):
    matrix = rng.standard_normal((64, 256), np.float32)
    matrix[3, :64] = 0
    assert error_of(as_floats(quantise(matrix, 4)), matrix) < 0.97 * error_of(as_q4_0(matrix), matrix)


def test_calibration_cancels_errors_on_other_inputs_of_the_kind(rng):
    matrix, mixing = (
        rng.standard_normal((40, 96), np.float32),
        rng.standard_normal((96, 96)) * 0.9 ** np.arange(96)[:, None],
    )
    seen, unseen = (rng.standard_normal((2, 500, 96)) @ mixing).astype(np.float32)
    rounded = as_floats(quantise(matrix, 4, Inputs(seen.T @ seen)))
    want = unseen @ matrix.T
    assert error_of(unseen @ rounded.T, want) < 0.5 * error_of(unseen @ as_q4_0(matrix).T, want)


@pytest.mark.parametrize(("family", "settings"), [("llama", {"intermediate_size": 104}), ("gpt2", {})])
def test_more_bits_and_calibration_each_lower_the_error(family, settings, tmp_path):
    network = seeded(family, **settings)
    folder, want = saved(network, tmp_path), logits_of(network)
    models = [
        llm.compile(folder, "q8"),
        llm.compile(folder, "q4", calibration=[TOKENS]),
        llm.compile(folder, "q4", calibration=False),
    ]
    assert all(
        "block_matmul" in kernels_of(model) and "packed_matmul" not in kernels_of(model) for model in models
    )
    errors = [error_of(fed_in_parts(model), want) for model in models]
    assert errors[0] < 0.05
    assert 1.5 * errors[0] < errors[1] < 0.85 * errors[2]


def test_the_model_writes_its_own_text_and_a_tied_table_is_stored_once(tmp_path):
    network = seeded(
        hidden_size=256,
        intermediate_size=768,
        head_dim=64,
        vocab_size=4096,
        tie_word_embeddings=True,
        max_position_embeddings=40,
    )
    model = llm.compile(saved(network, tmp_path), "q4")
    model.save(tmp_path / "model.frl")
    code = 300_000
    assert 4.5 < 8 * ((tmp_path / "model.frl").stat().st_size - code) / network.num_parameters() <= 5.5
    assert error_of(fed_in_parts(model), logits_of(network)) < 0.7


@pytest.mark.parametrize(("weights", "number"), [("q4", np.nan), ("q8", np.inf), ("q4", 1e9), ("f16", 1e9)])
def test_a_weight_that_cannot_be_stored(weights, number, tmp_path):
    network = seeded()
    network.model.layers[1].mlp.up_proj.weight[5, 5] = number
    with pytest.raises(
        ferrule.InvalidValueError, match=r"layers.1.mlp.up_proj.weight.* a NaN, or a number too large"
    ):
        llm.compile(saved(network, tmp_path), weights, calibration=False)


@pytest.mark.models
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_pretrained_models_give_the_tokens_of_transformers(name):
    network = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(name), llm.compile(name, "f32", cache=False)
    assert model.encode(TEXT) == tokenizer.encode(TEXT)
    prompt = "The history of the printing press begins"
    generation = model.generate(prompt, 64)
    want = greedy_tokens(network, tokenizer.encode(prompt), 64)
    assert "".join(generation) == tokenizer.decode(want)
    assert generation.tokens == want


@pytest.mark.models
def test_the_example(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["generate_text.py", "What is the capital of France?"])
    generate_text.main()
    assert "Paris" in capsys.readouterr().out
