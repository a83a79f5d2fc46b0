"""Pretrained PyTorch models match their source, each compiled once for any length. The examples run too."""

import copy
import sys
import wave

import numpy as np
import pytest
import torch
import transformers

import ferrule
import gpu_cases
import networks
import transcribe_speech

pytestmark = pytest.mark.models


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def assert_close(got, want):
    """Rounding errors grow with the largest activation, and not with each element's own size."""
    np.testing.assert_allclose(got, want.numpy(), rtol=0, atol=1e-4 * want.abs().max().item(), strict=True)


def printed_by(example, argument, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [example.__file__, str(argument)])
    example.main()
    return capsys.readouterr().out


def test_bert():
    name = "google-bert/bert-base-uncased"
    network, tokenizer = (
        transformers.AutoModel.from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name),
    )

    def encode(*texts):
        return tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt")

    example = encode("A first sentence.")
    model = ferrule.compile(
        network, example_inputs=example, shapes=dict.fromkeys(example, ("batch", "length"))
    )
    assert [port.name for port in model.outputs] == ["last_hidden_state", "pooler_output"]
    single = {key: tokens[:, :1] for key, tokens in example.items()}
    for inputs in (
        example,
        single,
        encode("Short.", "This one needs no padding at all.", ""),
        encode("so " * 600),
    ):
        for got, want in zip(model.run(inputs), network(**inputs).values(), strict=True):
            assert_close(got, want)
    with pytest.raises(ValueError, match="length <= 512"):
        model.run(dict.fromkeys(example, np.ones((1, 513), np.int64)))


def test_vit(rng, tmp_path, monkeypatch, capsys):
    from PIL import Image

    import classify_picture

    network = transformers.AutoModelForImageClassification.from_pretrained(classify_picture.NAME)
    model = classify_picture.compile_classifier(network)
    for batch in (1, 3):
        pixels = rng.uniform(-1, 1, (batch, 3, 224, 224)).astype(np.float32)
        assert_close(model(pixels), network(torch.from_numpy(pixels)).logits)

    picture = Image.effect_mandelbrot((300, 200), (-2, -1, 1, 1), 50).convert("RGB")
    picture.save(tmp_path / "picture.png")
    processor = transformers.ViTImageProcessorPil.from_pretrained(classify_picture.NAME)
    best = network(**processor(picture, return_tensors="pt")).logits.argmax().item()
    lines = printed_by(classify_picture, tmp_path / "picture.png", monkeypatch, capsys).splitlines()
    assert lines[0].endswith(network.config.id2label[best])


def test_distilgpt2_generates_with_a_cache():
    network = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    names = ["input_ids", *(f"past_{i}" for i in range(12))]
    examples = torch.zeros(1, 3, dtype=torch.int64), *(torch.zeros(1, 12, 5, 64) for _ in names[1:])
    shapes = {f"inputs_{i}": (1, 12, "seen", 64) if i else (1, "new") for i in range(len(names))}
    module = gpu_cases.Positional(networks.Decoding(network), names, len(names))
    step = ferrule.compile(module, example_inputs=examples, shapes=shapes)
    for prompt in ("The", "Alan Turing was a mathematician who, in the summer of 1936, wrote that"):
        inputs = tokenizer(prompt, return_tensors="pt")
        want = network.generate(**inputs, max_new_tokens=32, do_sample=False)[0, inputs.input_ids.shape[1] :]
        assert len(want) == 32
        tokens, past = inputs.input_ids.numpy(), [np.zeros((1, 12, 0, 64), np.float32)] * 12
        for token in want.tolist():
            logits, *past = step(tokens, *past)
            tokens = logits[:, -1:].argmax(-1)
            assert tokens.item() == token


def test_whisper(rng, tmp_path, monkeypatch, capsys):
    network = transformers.WhisperForConditionalGeneration.from_pretrained(transcribe_speech.NAME)
    processor = transformers.WhisperProcessor.from_pretrained(transcribe_speech.NAME)
    encoder, decoder = transcribe_speech.compile_whisper(network)

    seconds = np.arange(32_000) / 16_000
    samples = (8000 * np.sin(2000 * seconds**2) + rng.normal(0, 300, len(seconds))).astype("<i2")
    features = processor(samples / 2**15, sampling_rate=16_000, return_tensors="pt").input_features
    sound = network.model.encoder(features).last_hidden_state
    # A few frames magnify rounding some hundred times, in PyTorch too, so float64 is the judge of both.
    # Ferrule sums a matmul's whole depth in one chain, which rounds a few times more than PyTorch's blocks.
    exact = copy.deepcopy(network.model.encoder).double()(features.double()).last_hidden_state
    assert (torch.from_numpy(encoder(features)) - exact).norm() < 8 * (sound - exact).norm()
    for length in (1, 4, 37, 448):
        tokens = torch.from_numpy(rng.integers(0, 50_000, (1, length)))
        assert_close(
            decoder(tokens, sound), network(encoder_outputs=(sound,), decoder_input_ids=tokens).logits[:, -1]
        )

    with wave.open(str(tmp_path / "sound.wav"), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    want = processor.decode(network.generate(features, language="en")[0], skip_special_tokens=True)
    assert printed_by(transcribe_speech, tmp_path / "sound.wav", monkeypatch, capsys).strip() == want.strip()
