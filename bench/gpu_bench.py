"""Times GPU targets beside PyTorch. All keep their arrays on the device, and wait for each call.

Compiling takes far longer than timing, so each case has a process of its own. They compile at once, and are
then timed in turn. Each target has new processes, so that even a crash spares the others' figures.
"""

import copy
import multiprocessing
import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, wait
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

import ferrule
import measure
from gpu_cases import CASES, Case

PACE = measure.Pace(pause=0, burst=0.02)
PEERS = ("eager", "torch.compile", "as a CUDA graph")


def converted(module: torch.nn.Module, inputs: list[torch.Tensor], where: str, dtype: torch.dtype) -> Any:
    tensors = [x.to(where, dtype if x.is_floating_point() else None) for x in inputs]
    return copy.deepcopy(module).to(where, dtype), tensors


def compile_case(case: Case, module: torch.nn.Module, inputs: list[torch.Tensor], target: str) -> Any:
    model = ferrule.compile(module, target, example_inputs=tuple(inputs), cache=False)
    if case.open_axes:
        shapes = {port.name: case.open_axes for port in model.inputs}
        model = ferrule.compile(module, target, example_inputs=tuple(inputs), shapes=shapes, cache=False)
    return model


def ferrule_call(case: Case, module: torch.nn.Module, inputs: list[torch.Tensor], target: str) -> Any:
    model = compile_case(case, module, inputs, target)
    resident = [ferrule.DeviceArray(x, str(model.device)) for x in inputs]
    feeds = {port.name: x for port, x in zip(model.inputs, resident, strict=True)}
    return partial(ferrule.Model.run, model, feeds, on_device=True)


def described(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"


def torch_calls(module: torch.nn.Module, inputs: list[torch.Tensor]) -> Iterator[Callable[[], Any]]:
    """One for each of `PEERS`. Images are channels-last, which is PyTorch's faster layout."""
    if any(isinstance(part, torch.nn.Conv2d) for part in module.modules()):
        module = module.to(memory_format=torch.channels_last)
        inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]

    def waiting(call: Callable[..., Any], *arguments: Any) -> Any:
        result = call(*arguments)
        torch.cuda.synchronize()
        return result

    yield partial(waiting, module, *inputs)
    compiled = torch.compile(module)
    for _ in range(3):
        compiled(*inputs)
    yield partial(waiting, compiled, *inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        compiled(*inputs)
    yield partial(waiting, graph.replay)


class Prepared(NamedTuple):
    ours: Callable[[], Any]
    peers: list[Callable[[], Any]]  # The first few of `PEERS`.
    errors: str
    failures: list[str]


@cache
def prepare(name: str, target: str) -> Prepared:
    """Errors are measured from PyTorch's result in f32. Without CUDA, that comes from the CPU."""
    case, where = CASES[name], "cuda" if torch.cuda.is_available() else "cpu"
    module, inputs = converted(*case.make(), "cpu", case.dtype)
    ours = ferrule_call(case, module, inputs, target)

    def eager(dtype: torch.dtype) -> Any:
        network, operands = converted(module, inputs, where, dtype)
        return network(*operands)[0].cpu().float().numpy()

    want = eager(torch.float32)
    error = measure.relative_error(ours()[0].numpy().astype(np.float32), want)
    their_error = measure.relative_error(eager(case.dtype), want)
    if not error <= max(measure.TOLERANCE, 2 * their_error) and "tf32" not in target:
        raise ValueError(f"Ferrule is off by {error:.1e}, and PyTorch by {their_error:.1e}")
    peers, failures = [], []
    try:
        for call in torch_calls(*converted(module, inputs, where, case.dtype)) if where == "cuda" else ():
            peers.append(call)
    except Exception as failure:  # The peers before it are still worth their figures.
        failures.append(f"PyTorch ({PEERS[len(peers)]}): {described(failure)}")
    return Prepared(ours, peers, f"{error:.0e} ({their_error:.0e})", failures)


def failures_of(name: str, target: str) -> list[str]:
    return prepare(name, target).failures


def row_of(name: str, target: str, rounds: int) -> str:
    ours, peers, errors, _ = prepare(name, target)
    results = measure.compare_with_each(ours, peers, rounds, PACE)
    seconds = results[0].ours if results else np.median([measure.burst(ours, PACE) for _ in range(rounds)])
    rate = f" ({flops / seconds / 1e12:.0f} TFLOP/s)" if (flops := CASES[name].flops) else ""
    cells = [f"{result.theirs * 1e3:.3f} ({result.speedup:.2f}x)" for result in results]
    cells += ["-"] * (len(PEERS) - len(cells))
    return f"| {' | '.join([name, target, f'{seconds * 1e3:.3f}{rate}', *cells, errors])} |"


def configure_torch() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def new_worker() -> Executor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), configure_torch)


def device_of(target: str) -> str:
    return ferrule.device_name(re.split("[-+]", target)[0])


def bench_target(names: list[str], target: str, rounds: int) -> list[str]:
    """Prints its table, and returns what failed."""
    try:
        with new_worker() as worker:
            device = worker.submit(device_of, target).result()
    except Exception as error:
        return [f"{target}: {described(error)}"]
    heading = f"| Case | Target | Ferrule | {' | '.join(PEERS)} | Error |\n" + "|---" * 7 + "|"
    print(f"\nOn {device}:\n\n{heading}", flush=True)
    workers = {name: new_worker() for name in names}
    preparing = {name: worker.submit(failures_of, name, target) for name, worker in workers.items()}
    wait(preparing.values())
    failures = []
    for name, worker in workers.items():
        with worker:
            try:
                failures += [f"{name} on {target}: {failure}" for failure in preparing[name].result()]
                print(worker.submit(row_of, name, target, rounds).result(), flush=True)
            except Exception as error:  # The other cases are still worth their figures.
                failures.append(f"{name} on {target}: {described(error)}")
    return failures


def bench(names: list[str], targets: tuple[str, ...], rounds: int) -> None:
    if unknown := [name for name in names if name not in CASES]:
        sys.exit(f"no such case: {', '.join(unknown)}; those for GPUs are {', '.join(CASES)}")
    print(
        f"Ferrule {ferrule.__version__} and PyTorch {torch.__version__}, without TF32. Times are in ms.\n"
        "Beside PyTorch's time is Ferrule's speed-up, and beside Ferrule's error is PyTorch's."
    )
    if not torch.cuda.is_available():
        print("PyTorch cannot use CUDA here, so it is not timed, and only checks the results on the CPU.")
    failed = []
    for target in targets:
        if failures := bench_target(names or list(CASES), target, rounds):
            print("\nFailed:", *failures, sep="\n- ", flush=True)
            failed.append(target)
    if failed:
        sys.exit(f"some figures are missing for {' and '.join(failed)}")
