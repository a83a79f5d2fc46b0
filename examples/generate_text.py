"""Continues a text with DistilGPT2. One compiled model reads the prompt and then takes each step.

Usage: python examples/generate_text.py [PROMPT]
"""

import sys
from collections.abc import Iterator

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import ferrule

NAME = "distilbert/distilgpt2"


class Step(torch.nn.Module):
    """Gives the scores of the next token. Each layer's keys and values go in and come out as tensors."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, tokens: torch.Tensor, past: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.network(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def compile_step(network: torch.nn.Module) -> ferrule.Model:
    config = network.config
    heads, width = config.n_head, config.n_embd // config.n_head
    past = [torch.zeros(1, heads, 5, width) for _ in range(2 * config.n_layer)]
    shapes = {f"past_{i}": (1, heads, "seen", width) for i in range(len(past))}
    tokens = torch.zeros(1, 3, dtype=torch.int64)
    return ferrule.compile(
        Step(network), example_inputs=(tokens, past), shapes={"tokens": (1, "new"), **shapes}
    )


def generate(step: ferrule.Model, tokens: list[int], count: int) -> Iterator[int]:
    """Takes the likeliest token each time."""
    past = [np.zeros((*port.shape[:2], 0, port.shape[3]), np.float32) for port in step.inputs[1:]]
    for _ in range(count):
        logits, *past = step(np.array([tokens]), *past)
        tokens = [int(logits.argmax())]
        yield tokens[0]


def main() -> None:
    prompt = " ".join(sys.argv[1:]) or "The best way to learn a language is"
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    step = compile_step(AutoModelForCausalLM.from_pretrained(NAME))
    print(prompt + tokenizer.decode(list(generate(step, tokenizer.encode(prompt), 32))))


if __name__ == "__main__":
    main()
