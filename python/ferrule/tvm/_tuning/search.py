"""What TVM's tuners of whole programs come down to: `ferrule tune`."""

import os
import signal
import sys
import tempfile
import threading
import warnings
from pathlib import Path
from typing import Any

from ferrule import _command, ir
from ferrule._errors import InvalidValueError
from ferrule.ir._scalar import wrap
from ferrule.tvm._arrays import Params
from ferrule.tvm._base import FilePath, Node
from ferrule.tvm._module import IRModule, Source, as_module
from ferrule.tvm._targets import Target, TargetLike, device_type, ferrule_target
from ferrule.tvm._tir.function import PrimFunc
from ferrule.tvm._weights import for_compiling, with_params

_SECONDS_FOR_A_TRIAL, _LEAST_SECONDS = 0.5, 5


def announce() -> None:
    """Python shows a warning once for each place, and this has one place."""
    warnings.warn(
        "TVM's search rules and cost models are not used: Ferrule schedules each kernel itself, and its "
        "tuner searches the tiles of matmuls and convolutions on a CPU",
        stacklevel=1,
    )


class Setting(Node):
    """A cost model, a search policy or a way to measure. Ferrule's tuner has its own."""

    def __init__(self, *_args: object, **_options: object) -> None:
        pass

    def update_from_file(self, _file_name: FilePath, n_lines: int | None = None) -> None:
        """A search goes on from its own log."""


class RPCRunner(Node):
    """Its host and port are those of a Ray cluster."""

    def __init__(
        self, key: str = "", host: str = "127.0.0.1", port: int = 6379, *_args: object, **_options: object
    ) -> None:
        self.address = f"{host}:{port}"


def _calling(kernel: PrimFunc) -> ir.Module:
    params = [
        ir.Var(x.name(), ir.TensorType(map(wrap, x.shape()), x.dtype())) for x in kernel._lowered._inputs
    ]
    return ir.Module({"main": ir.Function(params, ir.OpCall(kernel._operator("main"), params))})


class Program(Node):
    """One function, all of whose kernels are tuned together."""

    weight = 1

    def __init__(self, source: IRModule | PrimFunc, name: str, target: TargetLike | None) -> None:
        announce()
        self._source, self.target = source, Target(target or Target.current() or "llvm")
        self.name = self.task_name = self.workload = self.workload_key = name

    @property
    def compute_dag(self) -> str:
        return self._source.script()

    def search(self, log: FilePath, trials: int, runner: object = None) -> None:
        """Adds to the log."""
        if device_type(target := ferrule_target(self.target)) != "cpu" or trials < 1:
            return
        if isinstance(self._source, PrimFunc):
            module, entry = _calling(self._source), "main"
        else:
            module, entry = for_compiling(self._source, self.name), self.name
        words = [f"--tuning={os.fspath(log)}", f"--target={target}", f"--entry={entry}"]
        words += [f"--budget={max(trials * _SECONDS_FOR_A_TRIAL, _LEAST_SECONDS)}"]
        words += [f"--ray={runner.address}"] if isinstance(runner, RPCRunner) else []
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model.json")).write_text(ir.to_json(module))
            sys.stdout.flush()
            status = _command.run(["tune", str(path), *words])
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))  # The command has taken it over.
        if status != 0:
            raise InvalidValueError(f"{self.name} could not be tuned, for the reason that was printed")

    def __repr__(self) -> str:
        return f"Task({self.name})"


def programs_in(
    source: Source | PrimFunc, target: TargetLike | None, params: Params | None = None
) -> list[Any]:
    """A module's entry, or else each function. Its `PrimFunc`s count only if it has no others."""
    if isinstance(source, PrimFunc):
        return [Program(source, "main", target)]
    module = with_params(as_module(source), params)
    if names := [module._entry] if module._entry in module._functions else list(module._functions):
        return [Program(module, name, target) for name in names]
    return [Program(kernel, name, target) for name, kernel in module._kernels.items()]


def search_all(programs: list[Program], log: FilePath, trials: int, runner: object = None) -> None:
    for program in programs:
        program.search(log, -(-trials // len(programs)), runner)
