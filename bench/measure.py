"""How Ferrule is compared with a peer: same model, inputs and threads, in alternating bursts."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ferrule import _core

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Pace:
    """In seconds."""

    pause: float = 0.12  # Long enough for the other engine's threads to stop spinning.
    burst: float = 0.25


STEADY = Pace()


def open_peer(source: Path | bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def open_openvino(path: Path, threads: int) -> Callable[[dict[str, np.ndarray]], Sequence[np.ndarray]]:
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    request = openvino.Core().compile_model(str(path), "CPU", settings).create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    if got.shape != want.shape:
        return float("inf")
    return float(np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want.astype(np.float64)))


def burst(run: Callable[[], object], pace: Pace = STEADY) -> float:
    """The median seconds for a call, after a pause and one call to warm up."""
    time.sleep(pace.pause)
    run()
    samples, end = [], time.perf_counter() + pace.burst
    while len(samples) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


@dataclass(frozen=True)
class Comparison:
    ours: float  # Median seconds.
    theirs: float
    speedup: float  # The median of the paired ratios.
    interval: tuple[float, float]  # 95%, by bootstrap.

    def __str__(self) -> str:
        return f"{self.speedup:.2f} ({self.interval[0]:.2f} to {self.interval[1]:.2f})"


def compare(
    ours: Callable[[], object], theirs: Callable[[], object], rounds: int, pace: Pace = STEADY
) -> Comparison:
    return compare_with_each(ours, [theirs], rounds, pace)[0]


def compare_with_each(
    ours: Callable[[], object], peers: Sequence[Callable[[], object]], rounds: int, pace: Pace = STEADY
) -> list[Comparison]:
    own, *others = np.array([[burst(run, pace) for run in (ours, *peers)] for _ in range(rounds)]).T
    return [paired(own, theirs) for theirs in others]


def paired(own: np.ndarray, theirs: np.ndarray) -> Comparison:
    """From the seconds that each took in the same rounds."""
    ratios = theirs / own
    resampled = np.median(np.random.default_rng(0).choice(ratios, (2000, len(ratios))), axis=1)
    low, high = np.percentile(resampled, [2.5, 97.5])
    return Comparison(*np.median([own, theirs, ratios], axis=1), (float(low), float(high)))


def share_of_peak(run: Callable[[], object], flops: float, threads: int, rounds: int) -> Comparison:
    """Beside as many flops in bare FMAs. They take turns, so a change of clock speed touches both."""
    machine = _core.Roofline(threads)
    calls = max(round(flops / machine.multiply()), 1)
    scale = flops / (calls * machine.multiply())
    result = compare(run, lambda: [machine.multiply() for _ in range(calls)], rounds)
    low, high = result.interval
    return Comparison(result.ours, result.theirs * scale, result.speedup * scale, (low * scale, high * scale))


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)
