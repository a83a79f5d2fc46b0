"""How Ferrule is compared with a peer: same model, inputs and threads, in alternating bursts."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

TOLERANCE = 1e-4
PAUSE = 0.12  # Seconds. Long enough for the other engine's threads to stop spinning.
BURST = 0.25


def open_peer(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    if got.shape != want.shape:
        return float("inf")
    return float(np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want.astype(np.float64)))


def burst(run: Callable[[], object]) -> float:
    """The median seconds for a call, after a pause and one call to warm up."""
    time.sleep(PAUSE)
    run()
    samples, end = [], time.perf_counter() + BURST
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


def compare(ours: Callable[[], object], theirs: Callable[[], object], rounds: int) -> Comparison:
    times = np.array([(burst(ours), burst(theirs)) for _ in range(rounds)])
    ratios = times[:, 1] / times[:, 0]
    resampled = np.median(np.random.default_rng(0).choice(ratios, (2000, rounds)), axis=1)
    low, high = np.percentile(resampled, [2.5, 97.5])
    return Comparison(*np.median(times, axis=0), float(np.median(ratios)), (float(low), float(high)))
