"""What the GPU benchmark runs: PyTorch modules with seeded weights, and their inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

import networks
import zoo


@dataclass(frozen=True)
class Case:
    make: Callable[[], tuple[nn.Module, list[torch.Tensor]]]  # In f32.
    dtype: torch.dtype = torch.float16
    flops: float = 0
    open_axes: tuple[str, ...] = ()  # Names for the first axes of each input, which Ferrule leaves open.


class Formula(nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *operands: torch.Tensor) -> tuple[torch.Tensor]:
        return (self.function(*operands),)


class Positional(nn.Module):
    """Gives a module its inputs by name, and keeps its first `outputs`."""

    def __init__(self, inner: nn.Module, names: list[str], outputs: int) -> None:
        super().__init__()
        self.inner, self.names, self.outputs = inner, names, outputs

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.inner(**dict(zip(self.names, inputs, strict=True)))[: self.outputs]


def formula(
    function: Callable[..., torch.Tensor], *shapes: tuple[int, ...]
) -> tuple[nn.Module, list[torch.Tensor]]:
    torch.manual_seed(0)
    return Formula(function), [torch.randn(shape) for shape in shapes]


def network(family: str, feeds: zoo.Feeds, **config: Any) -> tuple[nn.Module, list[torch.Tensor]]:
    module = Positional(zoo.seeded(family, feeds, **config), list(feeds), 1)
    return module.eval(), list(map(torch.from_numpy, feeds.values()))


def decoder(
    seen: int, layers: int = 8, width: int = 2048, words: int = 32000
) -> tuple[nn.Module, list[torch.Tensor]]:
    """One step of a Llama, with four heads of queries to each of keys, and by default 0.6 billion weights."""
    import transformers

    torch.manual_seed(0)
    heads = width // 64
    config = transformers.LlamaConfig(
        vocab_size=words,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=heads // 4,
    )
    past = [torch.randn(1, heads // 4, seen, 64) for _ in range(2 * layers)]
    names = ["input_ids", *(f"past_{i}" for i in range(len(past)))]
    module = Positional(networks.Decoding(transformers.LlamaForCausalLM(config)), names, len(names))
    return module.eval(), [torch.tensor([[7]]), *past]


def _causal(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


_matmul = partial(formula, torch.mm, (4096, 4096), (4096, 4096))

CASES = {
    "matmul_f16": Case(_matmul, flops=2 * 4096**3),
    "matmul_bf16": Case(_matmul, torch.bfloat16, 2 * 4096**3),
    "matmul_f32": Case(_matmul, torch.float32, 2 * 4096**3),
    "softmax_f32": Case(partial(formula, partial(torch.softmax, dim=1), (32768, 1024)), torch.float32),
    "causal_attention": Case(
        partial(formula, _causal, *[(4, 16, 4096, 64)] * 3), flops=2 * 64 * 4096**2 * 64
    ),
    "bert": Case(lambda: network("bert", zoo.tokens(128))),
    "bert_open": Case(lambda: network("bert", zoo.tokens(128)), open_axes=("batch", "length")),
    "bert_32": Case(lambda: network("bert", zoo.tokens(128, 32))),
    "bert_f32": Case(lambda: network("bert", zoo.tokens(128)), torch.float32),
    "resnet50": Case(lambda: network("resnet", zoo.pixels(224, 224), num_labels=1000)),
    "resnet50_32": Case(lambda: network("resnet", zoo.pixels(224, 224, 32), num_labels=1000)),
    "resnet50_f32": Case(lambda: network("resnet", zoo.pixels(224, 224), num_labels=1000), torch.float32),
    "mobilenet_v2": Case(lambda: network("mobilenet_v2", zoo.pixels(224, 224), num_labels=1000)),
    "decoding": Case(partial(decoder, 512)),
}
