"""Times single operators beside a peer, and lists the slowest first."""

import importlib
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import ferrule
import measure
import onnx_cases

GOAL, CLEAR_LEAD = 0.9, 1.4
PACE = measure.Pace(burst=0.03)
Run = Callable[[], Any]


@dataclass(frozen=True)
class Pair:
    """One operator in both engines."""

    op: str
    label: str
    ours: Run
    theirs: Run
    is_random: bool = False


def made(operands: Sequence[onnx_cases.Operand]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [np.asarray(operand.make(rng)) for operand in operands]


def label_of(operands: Sequence[onnx_cases.Operand]) -> str:
    return " ".join("x".join(map(str, operand.shape)) for operand in operands)


def leaves(result: Any) -> list[np.ndarray]:
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in leaves(item)]
    return [np.asarray(result)]


def agrees(got: np.ndarray, want: np.ndarray) -> bool:
    if got.shape != want.shape:
        return False
    if want.dtype.itemsize == 1 and want.dtype.kind != "b":  # A level may round either way.
        return bool(np.abs(got.astype(int) - want).max() <= 1)
    return np.array_equal(got, want) or measure.relative_error(got, want) <= 10 * measure.TOLERANCE


def timed(pair: Pair, rounds: int) -> measure.Comparison:
    """One round settles a case that is far ahead."""
    if not pair.is_random and not all(map(agrees, leaves(pair.ours()), leaves(pair.theirs()))):
        print(f"{pair.op} {pair.label}: the results differ from the peer's")
    first = measure.compare(pair.ours, pair.theirs, 1, PACE)
    return first if first.speedup >= CLEAR_LEAD else measure.compare(pair.ours, pair.theirs, rounds, PACE)


def report(peer: str, pairs: Iterable[Pair], rounds: int) -> None:
    rows = sorted(
        ((timed(pair, rounds), pair.op, pair.label) for pair in pairs), key=lambda row: row[0].speedup
    )
    print(f"\n| Operator | Operands | Ferrule, µs | {peer}, µs | Speed-up |\n" + "|---" * 5 + "|")
    for result, op, label in rows:
        print(
            f"| {op} | {label} | {result.ours * 1e6:.0f} | {result.theirs * 1e6:.0f} | {result.speedup:.2f} |"
        )
    speedups = [result.speedup for result, _, _ in rows]
    print(
        f"\n{len(rows)} cases, geometric mean {statistics.geometric_mean(speedups):.2f}x, "
        f"{sum(speedup < GOAL for speedup in speedups)} under {GOAL}x"
    )


def onnx_pairs(wanted: Sequence[str], threads: int) -> Iterator[Pair]:
    for case in onnx_cases.CASES:
        if wanted and case.op.rpartition(".")[2] not in wanted:
            continue
        proto, feeds = case.build()
        peer = measure.open_peer(proto.SerializeToString(), threads)
        model = ferrule.compile(proto, threads=threads, cache=False)
        yield Pair(
            case.op, case.label, partial(model.run, feeds), partial(peer.run, None, feeds), case.is_random
        )


def bench_framework(peer: str, module: str, threads: int, rounds: int) -> None:
    """`module` has the cases, and is the one to import the framework."""
    report(peer, importlib.import_module(module).pairs(threads), rounds)


def bench_onnx(wanted: Sequence[str], threads: int, rounds: int) -> None:
    report("ONNX Runtime", onnx_pairs(wanted, threads), rounds)
