"""Times each step of docs/scheduling-a-matmul.md, by running the page's own code."""

import re
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import measure
from ferrule import te

PAGE = Path(__file__).parents[1] / "docs" / "scheduling-a-matmul.md"


def bench(threads: int, rounds: int) -> None:
    page: dict[str, Any] = {}
    with mock.patch.object(te, "build", partial(te.build, threads=threads)):
        exec("\n".join(re.findall("```python\n(.*?)```", PAGE.read_text(), re.DOTALL)), page)
    a, b, flops = page["a"], page["b"], 2 * page["N"] ** 3
    torch.set_num_threads(threads)
    out = torch.empty(a.shape)  # Both write here: unlike numpy's arrays, it starts on a cache line.
    peer = partial(torch.mm, torch.from_numpy(a), torch.from_numpy(b), out=out)
    print(
        f"\nThe tutorial's matmul of {page['N']} cubed beside PyTorch {torch.__version__}, f32, "
        f"{threads} threads\n\n"
        "| Step | ms | GFLOP/s | Share of FMA peak (95%) | Beside PyTorch (95%) |\n" + "|---" * 5 + "|"
    )
    for name, kernel in page["steps"].items():
        run, turns = partial(kernel, a, b, out.numpy()), rounds if name == "threads" else 5
        result, share = measure.compare(run, peer, turns), measure.share_of_peak(run, flops, threads, turns)
        print(
            f"| {name} | {result.ours * 1e3:.1f} | {flops / result.ours / 1e9:.0f} | {share} | {result} |",
            flush=True,
        )
