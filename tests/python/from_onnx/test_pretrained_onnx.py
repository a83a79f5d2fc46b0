"""Pretrained ONNX models with state, branches and shapes that depend on data, against ONNX Runtime."""

import importlib.metadata
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import ferrule
from graphs import assert_close

pytestmark = pytest.mark.models


def saved_and_loaded(path, folder):
    """Only one program for all lengths can be saved."""
    ferrule.compile(path).save(folder / "model.frl")
    return ferrule.load(folder / "model.frl")


@pytest.fixture
def voice():
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    path, settings = (hf_hub_download("rhasspy/piper-voices", file) for file in (name, f"{name}.json"))
    numbers = json.loads(Path(settings).read_text())["phoneme_id_map"]

    def feeds_for(phonemes):
        ids = np.int64([[numbers[symbol][0] for symbol in f"^_{'_'.join(phonemes)}_$"]])
        return {"input": ids, "input_lengths": np.int64([ids.shape[1]]), "scales": np.float32([0, 1, 0])}

    return path, feeds_for


GREETING = "h\u0259l\u02c8o\u028a w\u02c8\u025c\u02d0ld, h\u02c8a\u028a \u0251\u02d0\u0279 ju\u02d0?"


def test_piper_speaks(voice, tmp_path):
    path, feeds_for = voice
    model, peer = saved_and_loaded(path, tmp_path), onnxruntime.InferenceSession(path)
    for feeds in map(feeds_for, (GREETING, GREETING[:6])):
        assert_close(model.run(feeds), peer.run(None, feeds), 1e-3)


@pytest.mark.parametrize("rate", [16000, 8000])
def test_silero_hears_speech_in_a_stream(voice, tmp_path, rate):
    path = importlib.metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    model, peer = saved_and_loaded(path, tmp_path), onnxruntime.InferenceSession(path)
    speech = onnxruntime.InferenceSession(voice[0]).run(None, voice[1](GREETING))[0].ravel()
    speech = np.interp(np.arange(0, len(speech), 22050 / rate), np.arange(len(speech)), speech)
    sound = np.float32(np.pad(speech, rate // 2))
    step, context = rate * 512 // 16000, rate * 64 // 16000
    ours = theirs = np.zeros((2, 1, 128), np.float32)
    chances = []
    for start in range(0, len(sound) - step - context, step):
        chunk = {"input": sound[None, start : start + step + context], "sr": np.array(rate)}
        got, ours = model.run(chunk | {"state": ours})
        want, theirs = peer.run(None, chunk | {"state": theirs})
        np.testing.assert_allclose(got, want, atol=1e-4)
        chances.append(got.item())
    assert_close([ours], [theirs], 1e-4)
    assert min(chances) < 0.1 < 0.9 < max(chances)
