"""Times the TreeLSTM example beside PyTorch eager."""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch

import ferrule
import measure
import tree_lstm

# Nodes, and the most children of each: a parsed sentence, a dependency tree, and a chain.
SHAPES = ((39, 2), (200, 8), (50, 1))


def bench(threads: int, rounds: int, folder: Path) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    network, rng = tree_lstm.TreeLSTM().eval(), np.random.default_rng(0)
    start = time.perf_counter()
    ferrule.compile(tree_lstm.to_module(network), cache=False).save(folder / "tree.frl")
    print(
        f"\nTreeLSTM beside PyTorch {torch.__version__} eager, {threads} threads, "
        f"compiled once in {time.perf_counter() - start:.1f} s\n\n"
        "| Nodes | Most children | Ferrule, ms | PyTorch, ms | Speed-up (95%) "
        "| Making the input, ms | Error |\n" + "|---" * 7 + "|"
    )
    model = ferrule.load(folder / "tree.frl", threads)
    speedups = []
    with torch.inference_mode():
        for nodes, most_children in SHAPES:
            tree = tree_lstm.random_tree(rng, nodes, most_children)
            value = tree_lstm.to_value(tree)
            error = max(map(measure.relative_error, model(value), (t.numpy() for t in network(tree))))
            if not error <= measure.TOLERANCE:
                sys.exit(f"the TreeLSTM's results differ from PyTorch's by {error:.1e}")
            result = measure.compare(lambda v=value: model(v), lambda t=tree: network(t), rounds)
            making = measure.burst(lambda t=tree: tree_lstm.to_value(t))
            speedups.append(result.speedup)
            print(
                f"| {nodes} | {most_children} | {result.ours * 1e3:.2f} | {result.theirs * 1e3:.2f} "
                f"| {result.speedup:.1f} ({result.interval[0]:.1f} to {result.interval[1]:.1f}) "
                f"| {making * 1e3:.2f} | {error:.0e} |",
                flush=True,
            )
    print(f"\nGeometric mean {statistics.geometric_mean(speedups):.1f}x, lowest {min(speedups):.1f}x")
