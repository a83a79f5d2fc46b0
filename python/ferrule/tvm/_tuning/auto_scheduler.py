"""auto_scheduler's tasks, on Ferrule's own schedules and tuner."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ferrule._errors import InvalidValueError
from ferrule.tvm._applied import applying, read_log
from ferrule.tvm._arrays import Params
from ferrule.tvm._base import FilePath, Node, refuse_options
from ferrule.tvm._module import Source
from ferrule.tvm._schedules import Schedule
from ferrule.tvm._targets import TargetLike
from ferrule.tvm._tensors import PlaceholderOp, Tensor
from ferrule.tvm._tir.function import create_prim_func
from ferrule.tvm._tuning.search import Program, Setting, programs_in, search_all

# ruff: noqa: N802 - These are TVM's names.

_workloads: dict[str, Callable[..., Sequence[Tensor]]] = {}


def register_workload(
    func_name: Any, f: Callable[..., Sequence[Tensor]] | None = None, override: bool = False
) -> Any:
    if callable(func_name):
        return register_workload(func_name.__name__, func_name)
    if f is None:
        return lambda function: register_workload(func_name, function)
    _workloads[func_name] = f
    return f


class RecordToFile(Node):
    def __init__(self, filename: FilePath) -> None:
        self.filename = filename


class LocalRPCMeasureContext(Setting):
    runner = Setting()


class TuningOptions(Node):
    def __init__(
        self,
        num_measure_trials: int = 0,
        *,
        runner: object = "local",
        measure_callbacks: Sequence[object] | None = None,
        **_search: object,
    ) -> None:
        callbacks = measure_callbacks or ()
        refuse_options(
            "TuningOptions", measure_callbacks=not all(isinstance(x, RecordToFile) for x in callbacks)
        )
        self.num_measure_trials, self.runner = num_measure_trials, runner
        self._logs = [x.filename for x in callbacks if isinstance(x, RecordToFile)]

    def _search(self, programs: list[Program]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            search_all(programs, [*self._logs, Path(folder, "log")][0], self.num_measure_trials, self.runner)


class SearchTask(Program):
    def __init__(
        self,
        func: str | Callable[..., Sequence[Tensor]],
        args: Sequence[object] = (),
        *,
        target: TargetLike,
        **_search: object,
    ) -> None:
        if isinstance(func, str) and func not in _workloads:
            raise InvalidValueError(f"there is no workload {func!r}; there are {sorted(_workloads)}")
        function = _workloads[func] if isinstance(func, str) else func
        self._tensors = list(function(*args))
        super().__init__(create_prim_func(self._tensors), f"{function.__name__}{tuple(args)}", target)

    def tune(
        self, tuning_options: TuningOptions, search_policy: object = None, adaptive_training: bool = False
    ) -> None:
        tuning_options._search([self])

    def apply_best(self, log_file: FilePath, **_options: object) -> tuple[Schedule, list[Tensor]]:
        """It prints as plain loops, and is built with the compiler's own."""
        schedule = Schedule([x for x in self._tensors if not isinstance(x.op, PlaceholderOp)])
        schedule._tuning = read_log(log_file)
        return schedule, self._tensors

    def print_best(self, log_file: FilePath, print_mode: str = "schedule") -> str:
        refuse_options("print_best", cuda=print_mode != "schedule")
        kept = [line for line in read_log(log_file).decode().splitlines() if '"kept"' in line]
        return "\n".join(
            f"# {line}" for line in [f"Ferrule's own schedule, with what {os.fspath(log_file)} keeps", *kept]
        )


def extract_tasks(
    mod: Source, params: Params | None, target: TargetLike, *_args: object, **_options: object
) -> tuple[list[Program], list[int]]:
    programs = programs_in(mod, target, params)
    return programs, [program.weight for program in programs]


class TaskScheduler(Node):
    def __init__(self, tasks: Sequence[Program], *_args: object, **_options: object) -> None:
        self.tasks = list(tasks)

    def tune(self, tune_option: TuningOptions, *_args: object, **_options: object) -> None:
        tune_option._search(self.tasks)


def ApplyHistoryBest(records: FilePath | None, **_options: object) -> contextlib.AbstractContextManager[None]:
    return applying(read_log(records) if records else b"")
