"""For `ferrule tune --ray`: runs a share of the search on each node that has this machine's CPU."""

import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ferrule import _core
from ferrule._errors import FileError, InvalidValueError, UnsupportedError

Files = Sequence[tuple[str, NDArray[Any]]]

# What /proc/cpuinfo calls a model of CPU, on x86-64 and on AArch64.
_MODEL_FIELDS = ("model name", "cpu family", "model\t", "CPU implementer", "CPU part")


def _describe_machine(target: str) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = dict.fromkeys(line.partition(":")[2].strip() for line in lines if line.startswith(_MODEL_FIELDS))
    return f"Ferrule {_core.version} on {' '.join(model)}, {_core.describe_target(target)}"


def _run_command(words: Sequence[str], files: Files, result: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files:
            Path(folder, name).write_bytes(content.data)
        command = [sys.executable, "-m", "ferrule", *words, "--no-cache"]
        ended = subprocess.run(command, cwd=folder, capture_output=True, errors="replace", check=False)
        if ended.returncode != 0:
            raise InvalidValueError(
                ended.stderr.strip() or f"the command ended with status {ended.returncode}"
            )
        return Path(folder, result).read_text()


def _on_node(ray: Any, node: dict[str, Any], function: Any, cores: int) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return ray.remote(function).options(num_cpus=cores, scheduling_strategy=there)


def _answers(ray: Any, tasks: Sequence[tuple[dict[str, Any], Any]]) -> list[tuple[dict[str, Any], Any]]:
    """A node that fails is reported, and does not cost the work of the others."""
    answers = []
    for node, task in tasks:
        try:
            answers.append((node, ray.get(task)))
        except ray.exceptions.RayError as error:
            _leave_out(node, f"it failed: {getattr(error, 'cause', error)}")
    return answers


def _leave_out(node: dict[str, Any], reason: str) -> None:
    print(f"left out node {node['NodeID'][:8]} at {node['NodeManagerAddress']}: {reason}", flush=True)


def _like_this_one(ray: Any, target: str, threads: int) -> list[dict[str, Any]]:
    own, alike = _describe_machine(target), []
    nodes = [node for node in ray.nodes() if node["Alive"]]
    for node, kind in _answers(
        ray, [(n, _on_node(ray, n, _describe_machine, 0).remote(target)) for n in nodes]
    ):
        cores = int(node["Resources"].get("CPU", 0))
        if kind != own:
            _leave_out(node, f"it has {kind}")
        elif cores < threads:
            _leave_out(node, f"it has {cores} cores, and --threads is {threads}")
        else:
            alike.append(node)
    if not alike:
        raise InvalidValueError(f"no node of the cluster has {threads} cores and {own}")
    return alike


def run_on_cluster(
    address: str, target: str, threads: int, words: Sequence[str], files: Files, result: str
) -> tuple[str, ...]:
    """Runs `ferrule WORDS --share I/N` on each node, beside `files`. Gives what each leaves in `result`.

    A node takes one share, since two searches on one machine would disturb each other's timings.
    """
    try:
        import ray
    except ImportError:
        raise UnsupportedError("--ray needs Ray, which the package's extra `ray` installs") from None
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # Ray handles a connection that closes.
    try:
        ray.init(address=address, logging_level="ERROR", log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise FileError(f"cannot reach a Ray cluster at {address!r}: {error}") from error
    try:
        nodes, stored = _like_this_one(ray, target, threads), ray.put(files)
        print(f"searching on {len(nodes)} nodes", flush=True)
        tasks = [
            (
                node,
                _on_node(ray, node, _run_command, threads).remote(
                    [*words, f"--share={i}/{len(nodes)}"], stored, result
                ),
            )
            for i, node in enumerate(nodes, 1)
        ]
        if not (answers := _answers(ray, tasks)):
            raise InvalidValueError("the search failed on every node")
        return tuple(text for _, text in answers)
    finally:
        ray.shutdown()
