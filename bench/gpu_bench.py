"""Times GPU targets beside PyTorch. All keep their arrays on the device, and wait for each call.

Compiling takes far longer than timing, so each case has a process of its own. They compile at once, and are
then timed in turn.
"""

import copy
import multiprocessing
import re
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from functools import cache, partial
from typing import Any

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


def torch_calls(module: torch.nn.Module, inputs: list[torch.Tensor]) -> list[Callable[[], Any]]:
    """One for each of `PEERS`. Images are channels-last, which is PyTorch's faster layout."""
    if any(isinstance(part, torch.nn.Conv2d) for part in module.modules()):
        module = module.to(memory_format=torch.channels_last)
        inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]
    compiled, graph = torch.compile(module), torch.cuda.CUDAGraph()
    for _ in range(3):
        compiled(*inputs)
    with torch.cuda.graph(graph):
        compiled(*inputs)

    def waiting(call: Callable[..., Any], *arguments: Any) -> Any:
        result = call(*arguments)
        torch.cuda.synchronize()
        return result

    return [
        partial(waiting, module, *inputs),
        partial(waiting, compiled, *inputs),
        partial(waiting, graph.replay),
    ]


@cache
def prepare(name: str, targets: tuple[str, ...]) -> tuple[list[Any], list[Any], list[float]]:
    """Ferrule's calls, PyTorch's, and how far each target and eager PyTorch are from the result in f32."""
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    case = CASES[name]
    module, inputs = converted(*case.make(), "cpu", case.dtype)
    ours = [ferrule_call(case, module, inputs, target) for target in targets]
    theirs = torch_calls(*converted(module, inputs, "cuda", case.dtype))
    exact, operands = converted(module, inputs, "cuda", torch.float32)
    want = exact(*operands)[0].cpu().numpy()
    results = [*(call()[0].numpy().astype(np.float32) for call in ours), theirs[0]()[0].float().cpu().numpy()]
    return ours, theirs, [measure.relative_error(got, want) for got in results]


def errors_of(name: str, targets: tuple[str, ...]) -> list[float]:
    return prepare(name, targets)[2]


def rows_of(name: str, targets: tuple[str, ...], rounds: int) -> str:
    ours, theirs, (*errors, their_error) = prepare(name, targets)
    rows = []
    for target, call, error in zip(targets, ours, errors, strict=True):
        if not error <= max(measure.TOLERANCE, 2 * their_error) and "tf32" not in target:
            raise ValueError(f"{target} is off by {error:.1e}, and PyTorch by {their_error:.1e}")
        results = measure.compare_with_each(call, theirs, rounds, PACE)
        seconds, flops = results[0].ours, CASES[name].flops
        cells = [f"{result.theirs * 1e3:.3f} ({result.speedup:.2f}x)" for result in results]
        rate = f" ({flops / seconds / 1e12:.0f} TFLOP/s)" if flops else ""
        rows.append([name, target, f"{seconds * 1e3:.3f}{rate}", *cells, f"{error:.0e} ({their_error:.0e})"])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def bench(names: list[str], targets: tuple[str, ...], rounds: int) -> None:
    if unknown := [name for name in names if name not in CASES]:
        sys.exit(f"no such case: {', '.join(unknown)}; those for GPUs are {', '.join(CASES)}")
    try:
        devices = {ferrule.device_name(re.split("[-+]", target)[0]) for target in targets}
    except ferrule.Error as error:
        sys.exit(str(error))
    if not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} cannot use the GPU; install a build of it for CUDA")
    print(
        f"Ferrule {ferrule.__version__} and PyTorch {torch.__version__}, without TF32, "
        f"on {' and '.join(devices)}. Times are in ms.\n"
        "Beside PyTorch's time is Ferrule's speed-up, and beside Ferrule's error is PyTorch's.\n\n"
        f"| Case | Target | Ferrule | {' | '.join(PEERS)} | Error |\n" + "|---" * 7 + "|"
    )
    workers = {name: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for name in names or CASES}
    preparing = {name: worker.submit(errors_of, name, targets) for name, worker in workers.items()}
    wait(preparing.values())
    failures = []
    for name, worker in workers.items():
        with worker:
            try:
                preparing[name].result()
                print(worker.submit(rows_of, name, targets, rounds).result(), flush=True)
            except Exception as error:  # The other cases are still worth their figures.
                failures.append(f"{name}: {error!r}")
    if failures:
        sys.exit("\n".join(failures))
