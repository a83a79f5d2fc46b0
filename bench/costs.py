"""Single figures: large matmuls, symbolic shapes, narrow weights, loading, and a call from Python."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16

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


def one_node(op: str, width: int, weights: list[np.ndarray], **attributes: Any) -> onnx.ModelProto:
    """From a row `x` to one as wide."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, width]) for name in "xy")
    tensors = [numpy_helper.from_array(array, f"w{i}") for i, array in enumerate(weights)]
    node = helper.make_node(op, ["x", *(tensor.name for tensor in tensors)], ["y"], **attributes)
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], op, [x], [y], tensors)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def beside_f32(name: str, models: list[Any], feeds: zoo.Feeds, threads: int, rounds: int) -> None:
    runs = (partial(ferrule.compile(model, threads=threads, cache=False).run, feeds) for model in models)
    result = measure.compare(*runs, rounds)
    row(name, f"{result.ours * 1e3:.2f} ms", f"f32, {result.theirs * 1e3:.2f} ms", result)


def narrow_weights(threads: int, rounds: int) -> None:
    rng, n = np.random.default_rng(0), 4096
    plain, feeds = (
        one_node("MatMul", n, [rng.random((n, n), np.float32)]),
        {"x": rng.random((1, n), np.float32)},
    )
    for block in (16, 32, 128):
        levels = rng.integers(256, size=(n, n // block, block // 2), dtype=np.uint8)
        sizes = {"domain": "com.microsoft", "K": n, "N": n, "bits": 4, "block_size": block}
        narrow = one_node("MatMulNBits", n, [levels, rng.random(n * n // block, np.float32)], **sizes)
        beside_f32(f"4-bit row, blocks of {block}", [narrow, plain], feeds, threads, rounds)
    for name in ("resnet50", "minilm", "distilgpt2"):
        path = zoo.ALL[name].path()
        halved = convert_float_to_float16(onnx.load(path), keep_io_types=True)
        beside_f32(f"{name}, f16", [halved, path], zoo.ALL[name].feeds(), threads, rounds)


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
    onnx.save(one_node("Relu", 4, []), path := folder / "trivial.onnx")
    feeds = {"x": np.ones((1, 4), np.float32)}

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
    narrow_weights(threads, rounds)
    loading(threads, folder)
    trivial_call(threads, rounds, folder)
