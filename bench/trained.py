"""Trained models of more kinds than the suite has: detectors, speech, a voice, and text in pictures."""

import importlib.metadata
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from zoo import Feeds, Workload, exported, pixels, pretrained


def signal(name: str, *shape: int, batch: int = 1) -> Feeds:
    return {name: np.random.default_rng(0).standard_normal((batch, *shape), dtype=np.float32)}


def phonemes(count: int, batch: int = 1) -> Feeds:
    """With no noise, so that every engine says the same."""
    ids = np.random.default_rng(0).integers(14, 60, (batch, count))
    ids[:, 1::2] = 0  # Piper puts a gap after each phoneme.
    return {"input": ids, "input_lengths": np.full(batch, count), "scales": np.float32([0, 1, 0])}


def detr(_: Feeds) -> Any:
    """Its weights are named for timm's ResNet, and are loaded into the one that transformers has."""
    import transformers

    names = {r"model\.conv1\.": "model.embedder.embedder.convolution."}
    names[r"model\.bn1\."] = "model.embedder.embedder.normalization."
    parts = {r"downsample\.0": "shortcut.convolution", r"downsample\.1": "shortcut.normalization"}
    for i in range(3):
        parts |= {f"conv{i + 1}": f"layer.{i}.convolution", f"bn{i + 1}": f"layer.{i}.normalization"}
    for stage in range(4):
        for old, new in parts.items():
            names[rf"layer{stage + 1}\.(\d+)\.{old}\."] = rf"encoder.stages.{stage}.layers.\1.{new}."
    name, backbone = "facebook/detr-resnet-50", transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91)
    module, report = transformers.DetrForObjectDetection.from_pretrained(
        name, config=config, key_mapping=names, output_loading_info=True
    )
    assert not report["missing_keys"], report
    return module.eval()


def whisper_encoder(feeds: Feeds) -> Any:
    return pretrained("", "openai/whisper-tiny", feeds).encoder


def piper_voice(batch: int = 1) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(
        hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    )


def ocr_file(part: str, batch: int = 1) -> Path:
    files = importlib.metadata.files("rapidocr") or []
    return next(Path(file.locate()) for file in files if file.suffix == ".onnx" and f"_{part}_" in file.name)


TRAINED = {
    "detr": exported("detr", detr, partial(pixels, 480, 640), outputs=2),
    "dinov2": exported("dinov2", partial(pretrained, "", "facebook/dinov2-small"), partial(pixels, 224, 224)),
    "wav2vec2": exported(
        "wav2vec2",
        partial(pretrained, "ForCTC", "facebook/wav2vec2-base-960h"),
        partial(signal, "input_values", 48_000),
        dynamic={0: "batch", 1: "samples"},
    ),
    "whisper_encoder": exported(
        "whisper_encoder", whisper_encoder, partial(signal, "input_features", 80, 3000)
    ),
    "piper": Workload(piper_voice, partial(phonemes, 101)),
    "ocr_detector": Workload(partial(ocr_file, "det"), partial(signal, "x", 3, 736, 736)),
    "ocr_classifier": Workload(partial(ocr_file, "cls"), partial(signal, "x", 3, 48, 192, batch=6)),
    "ocr_recogniser": Workload(partial(ocr_file, "rec"), partial(signal, "x", 3, 48, 320, batch=6)),
}
