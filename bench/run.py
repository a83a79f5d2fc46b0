"""Times Ferrule beside its peers. Run it as `./dev bench`, with nothing else running."""

import argparse
import math
import multiprocessing
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

import ferrule
import measure
import zoo

TREES, TUTORIAL = "tree_lstm", "scheduled_matmul"
TENSORFLOW = ["inception_v3", "keras_mobilenet_v2", "resnet50_v2", "lstm_loop"]


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def model_path(name: str) -> Path:
    return zoo.ALL[name].path()


def compile_cold(source: Path, artifact: Path) -> float:
    start = time.perf_counter()
    model = ferrule.compile(source, cache=False)
    seconds = time.perf_counter() - start
    model.save(artifact)
    return seconds


def peak_memory(path: Path, feeds: zoo.Feeds, threads: int) -> float:
    """The MiB by which opening a model and running it raises this process's peak."""

    def high_water() -> int:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    before = high_water()
    run = (
        ferrule.load(path, threads).run
        if path.suffix == ".frl"
        else partial(measure.open_peer(path, threads).run, None)
    )
    for _ in range(3):
        run(feeds)
    return (high_water() - before) / 1024


def count_flops(path: Path, feeds: zoo.Feeds) -> float:
    """Two for each multiply-add in the model's convolutions and matmuls, computed the direct way."""
    model = onnx.load(path)
    nodes = [node for node in model.graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
    names = sorted({name for node in nodes for name in (node.input[1], node.output[0])})
    model.graph.ClearField("output")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    values = onnxruntime.InferenceSession(model.SerializeToString(), options).run(names, feeds)
    shapes = {name: value.shape for name, value in zip(names, values, strict=True)}

    def flops(node: onnx.NodeProto) -> float:
        right, result = shapes[node.input[1]], shapes[node.output[0]]
        if node.op_type == "MatMul":
            return 2 * math.prod(result) * right[-2]
        return 2 * math.prod(result) * math.prod(right) / result[1]

    return sum(map(flops, nodes))


def fma_peak(threads: int, folder: Path) -> float:
    source, program = Path(__file__).with_name("fma_peak.cc"), folder / "fma_peak"
    subprocess.run(
        ["c++", "-std=gnu++20", "-O2", "-march=native", "-pthread", source, "-o", program], check=True
    )
    return float(subprocess.check_output([program, str(threads)])) * 1e9


def bench(name: str, threads: int, rounds: int, peak: float, folder: Path) -> float:
    source, feeds, artifact = in_fresh_process(model_path, name), zoo.ALL[name].feeds(), folder / "model.frl"
    compile_seconds = in_fresh_process(compile_cold, source, artifact)
    memory = [in_fresh_process(peak_memory, path, feeds, threads) for path in (artifact, source)]
    flops = in_fresh_process(count_flops, source, feeds)

    # The saved file is timed, since that is what gets deployed.
    ours = partial(ferrule.load(artifact, threads).run, feeds)
    theirs = partial(measure.open_peer(source, threads).run, None, feeds)
    error = max(map(measure.relative_error, ours(), theirs()))
    if not error <= measure.TOLERANCE:
        sys.exit(f"{name}: the results differ from ONNX Runtime's by {error:.1e}")
    result = measure.compare(ours, theirs, rounds)
    print(
        f"| {name} | {'x'.join(map(str, next(iter(feeds.values())).shape))} "
        f"| {result.ours * 1e3:.2f} | {result.theirs * 1e3:.2f} "
        f"| {result.speedup:.2f} ({result.interval[0]:.2f} to {result.interval[1]:.2f}) "
        f"| {flops / result.ours / peak:.0%} / {flops / result.theirs / peak:.0%} "
        f"| {memory[0]:.0f} / {memory[1]:.0f} | {compile_seconds:.1f} | {error:.0e} |",
        flush=True,
    )
    return result.speedup


def bench_models(names: list[str], threads: int, rounds: int, folder: Path) -> None:
    peak = fma_peak(threads, folder)
    print(
        f"Ferrule {ferrule.__version__} / ONNX Runtime {onnxruntime.__version__}, f32, "
        f"{threads} threads, FMA peak {peak / 1e9:.0f} GFLOP/s\n\n"
        "| Model | Input | Ferrule, ms | ONNX Runtime, ms | Speed-up (95%) | Share of peak "
        "| Peak memory, MiB | Compile, s | Error |\n" + "|---" * 9 + "|"
    )
    speedups = [bench(name, threads, rounds, peak, folder) for name in names]
    print(f"\nGeometric mean {statistics.geometric_mean(speedups):.2f}x, lowest {min(speedups):.2f}x")


def bench_trees(threads: int, rounds: int, folder: Path) -> None:
    import trees  # PyTorch's threads stay out of the other measurements.

    trees.bench(threads, rounds, folder)


def bench_tensorflow(names: list[str], threads: int, rounds: int, folder: Path) -> None:
    import tf_bench

    tf_bench.bench(names, threads, rounds, folder)


def main() -> None:
    everything = [*zoo.ALL, *TENSORFLOW, TREES, TUTORIAL]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        help=f"any of {', '.join(everything)}; default: the first three and the last six",
    )
    parser.add_argument("--all", action="store_true", help="every model")
    parser.add_argument(
        "--target",
        choices=["cpu", "cuda", "cuda-sm70", "vulkan"],
        default="cpu",
        help="a GPU is compared with PyTorch",
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=21, help="pairs of bursts for each model")
    arguments = parser.parse_args()
    if arguments.target != "cpu":
        import gpu_bench

        gpu_bench.bench(arguments.models, arguments.target, arguments.rounds)
        return
    names = arguments.models or (
        everything if arguments.all else [*zoo.HEADLINE, *TENSORFLOW, TREES, TUTORIAL]
    )
    if unknown := [name for name in names if name not in everything]:
        parser.error(f"no such model: {', '.join(unknown)}")

    with tempfile.TemporaryDirectory() as folder:
        if models := [name for name in names if name in zoo.ALL]:
            bench_models(models, arguments.threads, arguments.rounds, Path(folder))
        if models := [name for name in names if name in TENSORFLOW]:
            sys.stdout.flush()
            in_fresh_process(bench_tensorflow, models, arguments.threads, arguments.rounds, Path(folder))
        if TREES in names:
            bench_trees(arguments.threads, arguments.rounds, Path(folder))
        if TUTORIAL in names:
            import tutorial

            tutorial.bench(arguments.threads, arguments.rounds, fma_peak(arguments.threads, Path(folder)))


if __name__ == "__main__":
    main()
