"""Times ONNX models beside ONNX Runtime and OpenVINO."""

import re
import statistics
import subprocess
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import ferrule
import measure
import trained
import zoo

PEERS = ("ONNX Runtime", "OpenVINO")
AT_ROOFLINE = 0.92
WORKLOADS = zoo.ALL | trained.TRAINED
disagreements: list[str] = []  # Those models are not timed, and the benchmark ends in failure.


@dataclass(frozen=True)
class Row:
    name: str
    comparisons: list[measure.Comparison]  # With each of PEERS.
    roofline: float

    @property
    def beside_faster(self) -> measure.Comparison:
        return min(self.comparisons, key=lambda comparison: comparison.speedup)


def model_path(name: str, batch: dict[str, int]) -> Path:
    return WORKLOADS[name].path(**batch)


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


def share_of_roofline(artifact: Path, feeds: zoo.Feeds, threads: int) -> float:
    command = ["ferrule", "profile", str(artifact), f"--threads={threads}"]
    for i, (name, array) in enumerate(feeds.items()):
        np.save(file := artifact.with_name(f"input{i}.npy"), array)
        command.append(f"--input={name}={file}")
    # One profile may have measured its roofline while the machine was slow.
    tables = (subprocess.check_output(command, text=True) for _ in range(3))
    return statistics.median(int(re.findall(r"(\d+)% +the whole run", table)[0]) for table in tables) / 100


def checked_error(
    name: str, ours: list[np.ndarray], theirs: list[np.ndarray], batch: dict[str, int]
) -> float | None:
    import onnxruntime

    error = max(map(measure.relative_error, ours, theirs))
    if name in zoo.QUANTIZED:
        # One level that rounds the other way moves all after it, so each engine is held to the f32 model.
        # By that luck, ONNX Runtime's own error can differ fourfold with its optimisations off.
        original, options = WORKLOADS[name.removesuffix("_int8")], onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        feeds = original.feeds(**batch)
        literal = onnxruntime.InferenceSession(model_path(name, batch), options).run(None, feeds)
        want = measure.open_peer(original.path(**batch), 1).run(None, feeds)[0]
        own, *peers = (measure.relative_error(results[0], want) for results in (ours, theirs, literal))
        is_right = own <= 1.25 * max(peers)
    else:
        is_right = error <= measure.TOLERANCE
    if not is_right:
        disagreements.append(f"{name}: the results differ from ONNX Runtime's by {error:.1e}")
    return error if is_right else None


def bench_one(name: str, batch: dict[str, int], threads: int, rounds: int, folder: Path) -> Row | None:
    source, artifact = measure.in_fresh_process(model_path, name, batch), folder / "model.frl"
    feeds = WORKLOADS[name].feeds(**batch)
    compile_seconds = measure.in_fresh_process(compile_cold, source, artifact)
    memory = [measure.in_fresh_process(peak_memory, path, feeds, threads) for path in (artifact, source)]
    roofline = share_of_roofline(artifact, feeds, threads)

    # The saved file is timed, since that is what gets deployed.
    ours = partial(ferrule.load(artifact, threads).run, feeds)
    peers = [
        partial(measure.open_peer(source, threads).run, None, feeds),
        partial(measure.open_openvino(source, threads), feeds),
    ]
    error = checked_error(name, ours(), peers[0](), batch)
    if error is None:
        return None
    if name in zoo.QUANTIZED:
        original = ferrule.compile(model_path(name.removesuffix("_int8"), batch), threads=threads)
        peers.append(partial(original.run, feeds))
    comparisons = measure.compare_with_each(ours, peers, rounds)
    row = Row(name, comparisons[: len(PEERS)], roofline)
    print(
        f"| {name} | {'x'.join(map(str, next(iter(feeds.values())).shape))} ",
        f"| {row.beside_faster.ours * 1e3:.2f} ",
        *(f"| {comparison.theirs * 1e3:.2f} " for comparison in row.comparisons),
        f"| {row.beside_faster} | {roofline:.0%} ",
        f"| {memory[0]:.0f} / {memory[1]:.0f} | {compile_seconds:.1f} | {error:.0e} |",
        *(f" {comparison} |" for comparison in comparisons[len(PEERS) :]),
        sep="",
        flush=True,
    )
    return row


def bench(names: list[str], batch: int | None, threads: int, rounds: int, folder: Path) -> list[Row]:
    import onnxruntime
    import openvino

    has_f32 = names[0] in zoo.QUANTIZED
    print(
        f"\nFerrule {ferrule.__version__}, ONNX Runtime {onnxruntime.__version__}, "
        f"OpenVINO {openvino.__version__.partition('-')[0]}, {threads} threads\n\n"
        f"| Model | Input | Ferrule, ms | {PEERS[0]}, ms | {PEERS[1]}, ms | Over the faster (95%) | Roofline "
        "| Peak memory, MiB | Compile, s | Error |"
        + " Over Ferrule's f32 |" * has_f32
        + "\n"
        + "|---" * (10 + has_f32)
        + "|"
    )
    sizes = {"batch": batch} if batch else {}
    rows = [row for name in names if (row := bench_one(name, sizes, threads, rounds, folder))]
    if not rows:
        return []
    speedups = [row.beside_faster.speedup for row in rows]
    print(f"\nGeometric mean {statistics.geometric_mean(speedups):.2f}x, lowest {min(speedups):.2f}x")
    with_room = [row.beside_faster.speedup for row in rows if row.roofline < AT_ROOFLINE]
    if 0 < len(with_room) < len(rows):
        mean = statistics.geometric_mean(with_room)
        print(f"Without those at {AT_ROOFLINE:.0%} of their roofline, {mean:.2f}x")
    return rows
