"""PyTorch's commonest operators, each alone."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import ferrule
from onnx_cases import IMAGE, TOKENS, Operand, flags, integers, normal, uniform
from sweep import Pair, label_of, made


class Applied(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *operands: torch.Tensor) -> Any:
        return self.function(*operands)


def cases() -> Iterator[tuple[str, Callable[..., Any], *tuple[Operand, ...]]]:
    nn, image, tokens, heads = torch.nn, normal(*IMAGE), normal(*TOKENS), normal(1, 12, 256, 64)
    yield "linear", nn.Linear(768, 3072), tokens
    yield "bmm", torch.bmm, normal(12, 128, 64), normal(12, 64, 128)
    yield "conv2d", nn.Conv2d(64, 64, 3, padding=1), image
    yield "conv2d, depthwise", nn.Conv2d(64, 64, 3, padding=1, groups=64), image
    yield "conv1d", nn.Conv1d(80, 384, 3, padding=1), normal(1, 80, 1000)
    yield "conv_transpose2d", nn.ConvTranspose2d(64, 32, 2, 2), image
    yield "batch_norm", nn.BatchNorm2d(64), image
    yield "group_norm", nn.GroupNorm(32, 64), image
    yield "layer_norm", nn.LayerNorm(768), tokens
    yield "rms_norm", nn.RMSNorm(768), tokens
    yield "embedding", nn.Embedding(30_000, 768), integers(30_000, 1, 512)
    yield "lstm", nn.LSTM(256, 256), normal(100, 1, 256)
    yield "attention", partial(functional.scaled_dot_product_attention, is_causal=True), heads, heads, heads
    for activation in (
        functional.relu,
        functional.gelu,
        functional.silu,
        functional.hardswish,
        functional.softplus,
        torch.sigmoid,
        torch.tanh,
        torch.sin,
    ):
        yield activation.__name__, activation, image
    yield "pow", torch.pow, uniform(0.1, 4, *TOKENS), tokens
    yield "add", torch.add, image, image
    yield "masked_fill", partial(torch.masked_fill, value=0.0), image, flags(0.5, *IMAGE)
    for over_rows in (torch.softmax, torch.log_softmax, torch.mean, torch.var, torch.argmax, torch.cumsum):
        yield over_rows.__name__, partial(over_rows, dim=-1), normal(512, 1000)
    yield "max", partial(torch.max, dim=1), image
    yield "max_pool2d", nn.MaxPool2d(3, 2, 1), image
    yield "avg_pool2d", nn.AvgPool2d(2), image
    yield "adaptive_avg_pool2d", nn.AdaptiveAvgPool2d(7), image
    for mode in ("nearest", "bilinear"):
        yield f"interpolate, {mode}", nn.Upsample(scale_factor=2, mode=mode), image
    yield (
        "grid_sample",
        partial(functional.grid_sample, align_corners=False),
        image,
        uniform(-1, 1, 1, 64, 64, 2),
    )
    yield "pixel_shuffle", nn.PixelShuffle(2), image
    yield "pad", nn.ReflectionPad2d(2), image
    yield "cat", lambda x, y: torch.cat([x, y], 1), image, image
    yield "permute", lambda x: x.permute(0, 2, 3, 1).contiguous(), image
    yield "roll", partial(torch.roll, shifts=(3, 3), dims=(1, 2)), normal(1, 56, 56, 96)
    yield "gather", lambda x, i: x.gather(1, i), normal(512, 1000), integers(1000, 512, 500)
    rows = normal(5000, 64), integers(5000, 20_000), normal(20_000, 64)
    yield "index_add", lambda x, i, y: x.index_add(0, i, y), *rows
    yield "topk", partial(torch.topk, k=50), normal(8, 50_000)
    yield "sort", lambda x: x.sort(stable=True), normal(8, 50_000)
    yield "nonzero", torch.nonzero, flags(0.1, 1000, 1000)
    yield "searchsorted", torch.searchsorted, normal(10_000).then(sorted), normal(10_000)
    yield "rfft", lambda x: torch.fft.rfft(x).abs(), normal(300, 512)


def pairs(threads: int) -> Iterator[Pair]:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    for name, function, *operands in cases():
        module, arrays = Applied(function).eval(), made(operands)
        tensors = tuple(map(torch.from_numpy, arrays))
        model = ferrule.compile(module, example_inputs=tensors, threads=threads, cache=False)
        yield Pair(name, label_of(operands), partial(model, *arrays), partial(module.function, *tensors))
