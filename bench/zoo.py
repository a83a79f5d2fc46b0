"""The models that the benchmark and the whole-model tests run, as ONNX files with inputs.

Files are downloaded or exported on first use and kept in the user's cache folder.
"""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ferrule-dev" / "models"
MINILM = "Xenova/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Workload:
    """`path` and `feeds` both take `batch=`, in place of the workload's own batch size."""

    path: Callable[..., Path]
    feeds: Callable[..., Feeds]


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


def sequence(steps: int, features: int, batch: int = 1) -> Feeds:
    return {"steps": np.random.default_rng(0).standard_normal((batch, steps, features), dtype=np.float32)}


def next_token(seen: int, batch: int = 1) -> Feeds:
    """One token for DistilGPT2, with the keys and values of those before it."""
    rng = np.random.default_rng(0)
    past = {f"past_{i}": rng.standard_normal((batch, 12, seen, 64), dtype=np.float32) for i in range(12)}
    return {"input_ids": rng.integers(5, 999, (batch, 1))} | past


def minilm(batch: int = 1) -> Path:
    """One file serves every `batch`."""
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
    return calibrated(module, feeds)


def calibrated(module: Any, feeds: Feeds) -> Any:
    import torch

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
    outputs: int = 1,
) -> Path:
    """Writes the module's first `outputs` as ONNX. `dynamic` names free axes, in inputs that have them."""
    import torch

    class FirstOutputs(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.inner = module

        def forward(self, *inputs: Any) -> Any:
            return self.inner(**dict(zip(feeds, inputs, strict=True)))[:outputs]

    free_axes: dict[str, Any] = {}
    axes = {name: {i: n for i, n in (dynamic or {}).items() if i < x.ndim} for name, x in feeds.items()}
    if dynamic and dynamo:
        free_axes["dynamic_shapes"] = (tuple(axes.values()),)
    elif dynamic:
        free_axes["dynamic_axes"] = axes
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".part{os.getpid()}")
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            FirstOutputs().eval(),
            tuple(map(torch.from_numpy, feeds.values())),
            unfinished,
            input_names=list(feeds),
            output_names=["output", *(f"output_{i}" for i in range(1, outputs))],
            opset_version=opset,
            dynamo=dynamo,
            external_data=False,
            verbose=False,
            **free_axes,
        )
    return unfinished.replace(path)


def exported(
    name: str, make: Callable[[Feeds], Any], feeds: Callable[..., Feeds], **options: Any
) -> Workload:
    def path(**batch: int) -> Path:
        if 0 in options.get("dynamic", {}):
            batch = {}
        file = CACHE / "_".join([name, *map(str, batch.values())]) / "model.onnx"
        return file if file.exists() else export(make(feeds()), feeds(**batch), file, **options)

    return Workload(path, feeds)


def quantize_by_peer(source: Path, file: Path, samples: list[Feeds] | None) -> Path:
    """By ONNX Runtime's own tool: u8 activations and i8 weights, with a scale for each channel.

    Without samples, the activations' scales are found in each run.
    """
    import onnx
    from onnxruntime import quantization as q

    file.parent.mkdir(parents=True, exist_ok=True)
    unfinished = file.with_suffix(f".part{os.getpid()}.onnx")
    q.quant_pre_process(source.resolve(), unfinished, skip_symbolic_shape=True)
    if samples:
        model = onnx.load(unfinished)
        if model.opset_import[0].version < 13:  # The first with a scale for each channel.
            onnx.save(onnx.version_converter.convert_version(model, 13), unfinished)
        reader = SimpleNamespace(get_next=partial(next, iter(samples), None))
        q.quantize_static(
            unfinished, unfinished, reader, per_channel=True, activation_type=q.QuantType.QUInt8
        )
    else:
        q.quantize_dynamic(unfinished, unfinished, per_channel=True)
    return unfinished.replace(file)


def _quantized(name: str, source: Workload, *, is_static: bool) -> Workload:
    def path(**batch: int) -> Path:
        file = CACHE / "_".join([name, *map(str, batch.values())]) / "model.onnx"
        samples = [source.feeds(**batch)] if is_static else None
        return file if file.exists() else quantize_by_peer(source.path(**batch), file, samples)

    return Workload(path, source.feeds)


def pretrained(task: str, name: str, _: Feeds) -> Any:
    import transformers

    return getattr(transformers, f"AutoModel{task}").from_pretrained(name).eval()


def _own(network: str, *arguments: Any) -> Callable[[Feeds], Any]:
    def make(feeds: Feeds) -> Any:
        import torch

        import networks

        torch.manual_seed(0)
        module = getattr(networks, network)(*(a(feeds) if callable(a) else a for a in arguments)).eval()
        module(**{name: torch.from_numpy(x) for name, x in feeds.items()})  # Lazy layers find their sizes.
        return calibrated(module, feeds)

    return make


def _efficientnet(feeds: Feeds) -> Any:
    import torch

    module = seeded("efficientnet", feeds, width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280)
    # The same mean. OpenVINO refuses the original, whose window is larger than its input.
    module.efficientnet.pooler = torch.nn.AdaptiveAvgPool2d(1)
    return module


_TEXT_AXES = {0: "batch", 1: "length"}

SUITE = {
    "resnet50": exported(
        "resnet50",
        partial(pretrained, "ForImageClassification", "microsoft/resnet-50"),
        partial(pixels, 224, 224),
    ),
    "inception_v3": exported("inception_v3", _own("InceptionV3"), partial(pixels, 299, 299)),
    "mobilenet_v2": exported(
        "mobilenet_v2", partial(seeded, "mobilenet_v2", num_labels=1000), partial(pixels, 224, 224)
    ),
    "efficientnet_b0": exported("efficientnet_b0", _efficientnet, partial(pixels, 224, 224)),
    "minilm": Workload(minilm, partial(tokens, 128, segments=True)),
    "bert_base": exported("bert_base", partial(seeded, "bert"), partial(tokens, 128), dynamic=_TEXT_AXES),
    "vit_base": exported("vit_base", partial(seeded, "vit"), partial(pixels, 224, 224)),
    "distilgpt2": exported(
        "distilgpt2",
        _own("Decoding", partial(pretrained, "ForCausalLM", "distilbert/distilgpt2")),
        partial(next_token, 128),
        opset=18,
        dynamo=True,
        dynamic={2: "seen"},
        outputs=13,
    ),
    "lstm": exported("lstm", _own("Recurrent", "LSTM", 256, 512), partial(sequence, 100, 256)),
}

MATMULS = {
    f"matmul_{n}": exported(f"matmul_{n}", _own("Product", n), partial(sequence, n, n)) for n in (1024, 2048)
}

# Other architectures at odd sizes, with seeded weights: a check that the speed is not particular.
WIDER = {
    "resnet18": exported(
        "resnet18",
        partial(seeded, "resnet", layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512]),
        partial(pixels, 199, 263),
    ),
    "regnet_y": exported(
        "regnet_y",
        partial(seeded, "regnet", depths=[1, 3, 6, 6], hidden_sizes=[48, 104, 208, 440], groups_width=8),
        partial(pixels, 211, 211),
    ),
    "convnext_tiny": exported(
        "convnext_tiny", partial(seeded, "convnext", layer_scale_init_value=0.5), partial(pixels, 197, 229)
    ),
    "mobilevit": exported("mobilevit", partial(seeded, "mobilevit"), partial(pixels, 256, 256)),
    "segformer": exported("segformer", partial(seeded, "segformer"), partial(pixels, 250, 314)),
    "swin_tiny": exported("swin_tiny", partial(seeded, "swin"), partial(pixels, 224, 224)),
    "gru": exported("gru", _own("Recurrent", "GRU", 80, 200), partial(sequence, 157, 80)),
    "gpt2_small": exported(
        "gpt2_small",
        partial(seeded, "gpt2", n_layer=6),
        partial(tokens, 53, batch=2),
        opset=18,
        dynamo=True,
        dynamic=_TEXT_AXES,
    ),
    "llama_tiny": exported(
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
        partial(tokens, 211, batch=2),
        opset=18,
        dynamo=True,
        dynamic=_TEXT_AXES,
    ),
}

QUANTIZED = {
    f"{name}_int8": _quantized(f"{name}_int8", (SUITE | WIDER)[name], is_static=is_static)
    for is_static, names in (
        (True, ["resnet50", "resnet18", "mobilenet_v2", "regnet_y", "efficientnet_b0"]),
        (False, ["minilm", "bert_base"]),
    )
    for name in names
}

ALL = SUITE | QUANTIZED | WIDER
