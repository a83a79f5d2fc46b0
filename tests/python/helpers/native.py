"""Builds and runs C programs, for this CPU and under qemu for others."""

import fcntl
import io
import os
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

from ferrule._arrays import DTYPE_NUMBERS, named_dtype

ROOT = Path(__file__).parents[3]
CROSS = "aarch64-linux-gnu-"
needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it starts from an x86-64 machine")


def call(*words, **options):
    """Gives the standard output. These programs are not sanitized, so no sanitizer is preloaded."""
    variables = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    variables |= options.pop("env", {})
    ended = subprocess.run(list(map(str, words)), capture_output=True, check=False, env=variables, **options)
    if ended.returncode != 0:
        raise RuntimeError(
            f"status {ended.returncode}: {(ended.stderr or ended.stdout).decode(errors='replace')}"
        )
    return ended.stdout


ARM_CPUS = ("cortex-a53", "cortex-a76", "max")


def emulator(cpu):
    if cpu in ARM_CPUS:
        return ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", cpu]
    return ["qemu-x86_64", "-cpu", cpu]


def build_runtime(architecture):
    """The runtime alone, installed and stripped, with run_arrays.c beside it. Gives the prefix."""
    folder, tools = (
        ROOT / f"build/runtime-{architecture}",
        CROSS if architecture != platform.machine() else "",
    )
    prefix = folder / "installed"
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        options = ["-DFERRULE_COMPILER=OFF", "-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"]
        if tools:
            options.append("--toolchain=cmake/aarch64.cmake")
        call("cmake", "-S", ".", "-B", folder, "-G", "Ninja", *options, cwd=ROOT)
        call("cmake", "--build", folder)
        if not (prefix / "run_arrays").exists() or is_older(
            prefix / "run_arrays", folder / "lib/libferrule_runtime.so"
        ):
            call("cmake", "--install", folder, "--strip", "--prefix", prefix)
            flags = [f"-I{prefix}/include", f"-L{prefix}/lib", "-Wl,-rpath,$ORIGIN/lib", "-lferrule_runtime"]
            call(f"{tools}gcc", Path(__file__).with_name("run_arrays.c"), *flags, "-o", prefix / "run_arrays")
    return prefix


def is_older(made, source):
    return made.stat().st_mtime < max(
        source.stat().st_mtime, Path(__file__).with_name("run_arrays.c").stat().st_mtime
    )


def run_arrays(command, arrays):
    """`command` ends with run_arrays.c's program and a model."""
    heads = [np.int64([DTYPE_NUMBERS[a.dtype.name], a.ndim, *a.shape]) for a in arrays]
    given = b"".join(head.tobytes() + array.tobytes() for head, array in zip(heads, arrays, strict=True))
    stream, results = io.BytesIO(call(*command, input=given)), []
    while head := stream.read(16):
        code, rank = np.frombuffer(head, np.int64)
        shape = np.frombuffer(stream.read(8 * rank), np.int64)
        dtype = named_dtype(list(DTYPE_NUMBERS)[code - 1])
        results.append(np.frombuffer(stream.read(shape.prod() * dtype.itemsize), dtype).reshape(shape))
    return results
