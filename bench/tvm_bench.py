"""Times the same Relax programs on Ferrule and on TVM 0.26, which has an environment of its own."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

import measure

PROGRAMS = Path(__file__).with_name("tvm_programs.py")
TVM_PYTHON = Path(sys.prefix, "tvm", "bin", "python")


@contextlib.contextmanager
def _worker(command: list[str | Path], threads: int, cache: Path) -> Iterator[tuple[IO[str], IO[str]]]:
    settings = {"TVM_NUM_THREADS": str(threads), "XDG_CACHE_HOME": str(cache)}
    cores = sorted(os.sched_getaffinity(0))[:threads]
    pinned = ["taskset", "-c", ",".join(map(str, cores)), *command]
    with subprocess.Popen(
        pinned, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | settings
    ) as process:
        assert process.stdin
        assert process.stdout
        yield process.stdin, process.stdout


def bench(threads: int, rounds: int, folder: Path) -> None:
    ask = "import tvm; print(tvm.target.codegen.llvm_get_system_cpu())"
    cpu = subprocess.check_output([TVM_PYTHON, "-c", ask], text=True).strip()
    engines: list[list[str | Path]] = [[sys.executable, "-m", "ferrule.tvm"], [TVM_PYTHON]]
    print(
        "\n| Program | Ferrule, ms | TVM, ms | Speed-up (95%) | Build, s: Ferrule / TVM |\n"
        + "|---" * 5
        + "|"
    )
    for name in ("cnn", "transformer"):
        with contextlib.ExitStack() as stack:
            pipes, builds, results = [], [], []
            for python in engines:
                command = [*python, PROGRAMS, name, cpu, folder / "result.npy"]
                pipes.append(stack.enter_context(_worker(command, threads, folder)))
                builds.append(float(pipes[-1][1].readline()))
                results.append(np.load(folder / "result.npy"))
            if not measure.relative_error(*results) <= measure.TOLERANCE:
                raise RuntimeError(f"{name}: the results differ")
            times = np.zeros((len(pipes), rounds))
            for turn, engine in np.ndindex(rounds, len(pipes)):
                time.sleep(measure.STEADY.pause)
                print(file=pipes[engine][0], flush=True)
                times[engine, turn] = float(pipes[engine][1].readline())
        speed = measure.paired(*times)
        print(
            f"| {name} | {speed.ours * 1e3:.2f} | {speed.theirs * 1e3:.1f} | {speed} "
            f"| {builds[0]:.1f} / {builds[1]:.1f} |"
        )
