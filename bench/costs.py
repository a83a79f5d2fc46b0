"""Single figures: large matmuls, symbolic shapes, loading, and a call from Python."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

import ferrule
import measure
import zoo


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def large_matmuls(threads: int, rounds: int) -> None:
    for name, workload in zoo.MATMULS.items():
        model, feeds = ferrule.compile(workload.path(), threads=threads, cache=False), workload.feeds()
        flops = 2 * feeds["steps"].shape[-1] ** 3
        result = measure.share_of_peak(
            partial(model.run, feeds, out=model.run(feeds)), flops, threads, rounds
        )
        row(
            name,
            f"{flops / result.ours / 1e9:.0f} GFLOP/s",
            f"FMA peak, {flops / result.theirs / 1e9:.0f} GFLOP/s",
            result,
        )


def symbolic_shapes(threads: int, rounds: int) -> None:
    for name in ("minilm", "bert_base"):
        path, feeds = zoo.ALL[name].path(), zoo.ALL[name].feeds()
        symbolic, fixed = (
            partial(ferrule.compile(path, shapes=shapes, threads=threads, cache=False).run, feeds)
            for shapes in (None, {key: array.shape for key, array in feeds.items()})
        )
        result = measure.compare(symbolic, fixed, rounds)
        row(
            f"{name}, symbolic",
            f"{result.ours * 1e3:.2f} ms",
            f"fixed shapes, {result.theirs * 1e3:.2f} ms",
            result,
        )


def seconds_to_open(path: Path, threads: int) -> float:
    start = time.perf_counter()
    model = ferrule.load(path, threads) if path.suffix == ".frl" else measure.open_peer(path, threads)
    seconds = time.perf_counter() - start
    del model  # Not part of the time.
    return seconds


def loading(threads: int, folder: Path) -> None:
    source, artifact = zoo.ALL["resnet50"].path(), folder / "model.frl"
    ferrule.compile(source, cache=False).save(artifact)
    ours, theirs = (
        statistics.median(measure.in_fresh_process(seconds_to_open, path, threads) for _ in range(7))
        for path in (artifact, source)
    )
    row(
        "loading resnet50",
        f"{ours * 1e3:.1f} ms",
        f"ONNX Runtime, {theirs * 1e3:.1f} ms",
        f"{theirs / ours:.1f}",
    )


def trivial_call(threads: int, rounds: int, folder: Path) -> None:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [4]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "trivial", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    (path := folder / "trivial.onnx").write_bytes(model.SerializeToString())
    feeds = {"x": np.ones(4, np.float32)}

    def thousand(run: Callable[[], object]) -> None:
        for _ in range(1000):
            run()

    ours = partial(ferrule.compile(path, threads=threads, cache=False).run, feeds)
    theirs = partial(measure.open_peer(path, threads).run, None, feeds)
    result = measure.compare(partial(thousand, ours), partial(thousand, theirs), rounds)
    row(
        "a call from Python",
        f"{result.ours * 1e3:.2f} µs",
        f"ONNX Runtime, {result.theirs * 1e3:.2f} µs",
        result,
    )


def bench(threads: int, rounds: int, folder: Path) -> None:
    print(
        f"\nOn {threads} threads\n\n| What | Ferrule | Beside | Speed, as a multiple of that (95%) |\n"
        + "|---" * 4
        + "|"
    )
    large_matmuls(threads, rounds)
    symbolic_shapes(threads, rounds)
    loading(threads, folder)
    trivial_call(threads, rounds, folder)
