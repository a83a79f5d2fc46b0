"""The models that the benchmark and the whole-model tests run, as ONNX files with inputs.

Files are downloaded or exported on first use and kept in the user's cache folder.
"""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ferrule-dev" / "models"
MINILM = "Xenova/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Workload:
    path: Callable[[], Path]
    feeds: Callable[[], Feeds]
    module: Callable[[], Any] | None = None  # The same model in PyTorch.


def pixels(height: int, width: int, batch: int = 1) -> Feeds:
    rng = np.random.default_rng(0)
    return {"pixel_values": rng.standard_normal((batch, 3, height, width), dtype=np.float32)}


def tokens(length: int, batch: int = 1, *, segments: bool = False) -> Feeds:
    """Random token ids. Each row after the first has more trailing padding than the one before."""
    rng = np.random.default_rng(0)
    kept = np.maximum(length - 3 * np.arange(batch), 1)
    feeds = {
        "input_ids": rng.integers(5, 999, (batch, length)),
        "attention_mask": (np.arange(length) < kept[:, None]).astype(np.int64),
    }
    if segments:
        feeds["token_type_ids"] = rng.integers(0, 2, (batch, length))
    return feeds


def minilm() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(MINILM, "onnx/model.onnx"))


def seeded(family: str, feeds: Feeds, **config: Any) -> Any:
    """A `transformers` model with seeded weights, and batch norms calibrated on data like `feeds`."""
    import torch
    import transformers

    torch.manual_seed(0)
    settings = transformers.AutoConfig.for_model(family, **config)
    settings.use_cache = False
    try:
        module = transformers.AutoModelForImageClassification.from_config(settings)
    except ValueError:
        module = transformers.AutoModel.from_config(settings)
    norms = [m for m in module.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = None  # Plain averages, so that one batch sets the statistics.
        torch.nn.init.uniform_(norm.weight, 0.5, 1.5)
        torch.nn.init.normal_(norm.bias, 0.0, 0.2)
        norm.reset_running_stats()
    if norms:
        with torch.no_grad():
            module.train()(**{k: torch.randn(4, *v.shape[1:]) for k, v in feeds.items()})
    return module.eval()


def export(
    module: Any,
    feeds: Feeds,
    path: Path,
    *,
    opset: int = 17,
    dynamo: bool = False,
    dynamic: dict[int, str] | None = None,
) -> Path:
    """Writes the module's first output as ONNX. `dynamic` names the free axes of every input."""
    import torch

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.inner = module

        def forward(self, *inputs: Any) -> Any:
            return self.inner(**dict(zip(feeds, inputs, strict=True)))[0]

    free_axes: dict[str, Any] = {}
    if dynamic and dynamo:
        free_axes["dynamic_shapes"] = (tuple(dynamic for _ in feeds),)
    elif dynamic:
        free_axes["dynamic_axes"] = dict.fromkeys(feeds, dynamic)
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".part{os.getpid()}")
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            FirstOutput().eval(),
            tuple(map(torch.from_numpy, feeds.values())),
            unfinished,
            input_names=list(feeds),
            output_names=["output"],
            opset_version=opset,
            dynamo=dynamo,
            external_data=False,
            verbose=False,
            **free_axes,
        )
    return unfinished.replace(path)


def _exported(
    name: str, make: Callable[[Feeds], Any], feeds: Callable[[], Feeds], **options: Any
) -> Workload:
    def path() -> Path:
        file = CACHE / f"{name}.onnx"
        return file if file.exists() else export(make(feeds()), feeds(), file, **options)

    return Workload(path, feeds, lambda: make(feeds()))


def _resnet50(_: Feeds) -> Any:
    import transformers

    return transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()


_TEXT_AXES = {0: "batch", 1: "length"}

HEADLINE = {
    "resnet50": _exported("resnet50", _resnet50, partial(pixels, 224, 224)),
    "mobilenet_v2": _exported(
        "mobilenet_v2", partial(seeded, "mobilenet_v2", num_labels=1000), partial(pixels, 224, 224)
    ),
    "minilm": Workload(minilm, partial(tokens, 128, segments=True)),
}

# Other architectures at odd sizes, with seeded weights: a check that the speed is not particular.
WIDER = {
    "resnet18": _exported(
        "resnet18",
        partial(seeded, "resnet", layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512]),
        partial(pixels, 199, 263),
    ),
    "regnet_y": _exported(
        "regnet_y",
        partial(seeded, "regnet", depths=[1, 3, 6, 6], hidden_sizes=[48, 104, 208, 440], groups_width=8),
        partial(pixels, 211, 211),
    ),
    "efficientnet_b0": _exported(
        "efficientnet_b0",
        partial(seeded, "efficientnet", width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280),
        partial(pixels, 231, 231),
    ),
    "convnext_tiny": _exported(
        "convnext_tiny", partial(seeded, "convnext", layer_scale_init_value=0.5), partial(pixels, 197, 229)
    ),
    "mobilevit": _exported("mobilevit", partial(seeded, "mobilevit"), partial(pixels, 256, 256)),
    "segformer": _exported("segformer", partial(seeded, "segformer"), partial(pixels, 250, 314)),
    "swin_tiny": _exported("swin_tiny", partial(seeded, "swin"), partial(pixels, 224, 224)),
    "vit_small": _exported(
        "vit_small",
        partial(seeded, "vit", hidden_size=384, num_attention_heads=6, intermediate_size=1536),
        partial(pixels, 224, 224),
        opset=18,
        dynamo=True,
    ),
    "bert_base": _exported("bert_base", partial(seeded, "bert"), partial(tokens, 77), dynamic=_TEXT_AXES),
    "gpt2_small": _exported(
        "gpt2_small",
        partial(seeded, "gpt2", n_layer=6),
        partial(tokens, 53, 2),
        opset=18,
        dynamo=True,
        dynamic=_TEXT_AXES,
    ),
    "llama_tiny": _exported(
        "llama_tiny",
        partial(
            seeded,
            "llama",
            hidden_size=576,
            intermediate_size=1536,
            num_hidden_layers=4,
            num_attention_heads=9,
            num_key_value_heads=3,
            vocab_size=1000,
        ),
        partial(tokens, 211, 2),
        opset=18,
        dynamo=True,
        dynamic=_TEXT_AXES,
    ),
}

ALL = HEADLINE | WIDER
