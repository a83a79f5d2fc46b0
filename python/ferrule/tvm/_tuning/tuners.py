"""Searching a task's settings by building and timing them."""

import itertools
import logging
import math
import random
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import ferrule
from ferrule._errors import InvalidValueError
from ferrule.tvm._applied import read_log
from ferrule.tvm._arrays import Params, array
from ferrule.tvm._base import FilePath, Node, refuse_options
from ferrule.tvm._devices import Device
from ferrule.tvm._kernels import build
from ferrule.tvm._module import Source
from ferrule.tvm._targets import TargetLike, device_type, ferrule_target
from ferrule.tvm._tuning.search import Program, RPCRunner, programs_in
from ferrule.tvm._tuning.space import Config
from ferrule.tvm._tuning.templates import MeasureInput, MeasureResult, Task, encode
from ferrule.tvm._utilities import get_const_int

_Callback: TypeAlias = Callable[["Tuner", Sequence[MeasureInput], Sequence[MeasureResult]], None]


class LocalBuilder(NamedTuple):
    """Settings are built one at a time, in this process, so its fields have no effect."""

    timeout: float = 10
    n_parallel: int | None = None
    build_func: object = "default"


class LocalRunner(NamedTuple):
    timeout: float = 10
    number: int = 4
    repeat: int = 3
    min_repeat_ms: float = 0
    cooldown_interval: float = 0
    enable_cpu_cache_flush: bool = False


def measure_option(builder: LocalBuilder | str, runner: LocalRunner | RPCRunner | str) -> dict[str, Any]:
    refuse_options(
        "measure_option", runner=runner != "local" and not isinstance(runner, LocalRunner | RPCRunner)
    )
    return {"runner": LocalRunner() if runner == "local" else runner}


class ProgramTask(Node):
    """All the kernels of a function. The size of its space only suggests how long to search."""

    config_space = range(120)

    def __init__(self, program: Program) -> None:
        self._program, self.name, self.workload, self.target = (
            program,
            program.name,
            program.name,
            program.target,
        )

    def __repr__(self) -> str:
        return repr(self._program)


def extract_from_program(
    mod: Source,
    params: Params | None,
    target: TargetLike,
    target_host: TargetLike | None = None,
    ops: object = None,
) -> list[ProgramTask]:
    return [*map(ProgramTask, programs_in(mod, target, params))]


class GraphTuner(Node):
    """Every build chooses layouts, so the records pass through."""

    def __init__(
        self, graph: object, input_shapes: object, records: FilePath, *_args: object, **_options: object
    ) -> None:
        self._records = records

    def run(self, **_options: object) -> None:
        pass

    benchmark_layout_transform = run

    def write_opt_sch2record_file(self, record_file: FilePath = "graph_opt_schedule.log") -> None:
        Path(record_file).write_bytes(read_log(self._records))


def _measured(task: Task, config: Config, runner: LocalRunner) -> MeasureResult:
    try:
        schedule, tensors = task.instantiate(config)
        kernel = build(schedule, tensors, task.target)
        device = Device(device_type(ferrule_target(task.target)))
        # Floats get ones, and integers zeros, which are safe as indices.
        arrays = [
            array(np.full([*map(get_const_int, x.shape)], "float" in x.dtype, x.dtype.dtype), device)
            for x in tensors
        ]
        timer = kernel.time_evaluator(
            kernel.entry_name, device, runner.number, runner.repeat, runner.min_repeat_ms
        )
        return MeasureResult(timer(*arrays).results)
    except ferrule.Error as error:
        return MeasureResult((), str(error))


class Tuner(Node):
    """It never tries a setting twice, so another call of `tune` goes on from the last."""

    def __init__(self, task: Any, *_model: object, **_options: object) -> None:
        """The options describe TVM's cost models, and there is none here."""
        self.task, self.space = task, task.config_space
        self.best_config: Config | None = None
        self.best_seconds, self._best_index = math.inf, 0
        self.visited: set[int] = set()
        self._random = random.Random(0)

    def _proposals(self) -> Iterator[int]:
        """They may repeat, but must reach every setting."""
        raise NotImplementedError

    def load_history(self, data_set: object, min_seed_records: int = 0) -> None:
        """It is for training a cost model."""

    def tune(
        self,
        n_trial: int,
        measure_option: dict[str, Any],
        early_stopping: int | None = None,
        callbacks: Sequence[_Callback] = (),
        si_prefix: str = "G",
    ) -> None:
        if isinstance(self.task, ProgramTask):
            if not (logs := [vars(x)["_file"] for x in callbacks if "_file" in getattr(x, "__dict__", ())]):
                raise InvalidValueError(
                    "the result of tuning a program needs a log_to_file among the callbacks"
                )
            self.task._program.search(logs[0], n_trial, measure_option["runner"])
            return
        refuse_options("a template's tuner", RPCRunner=isinstance(measure_option["runner"], RPCRunner))
        fresh = (index for index in self._proposals() if index not in self.visited)
        target, since_best, error = ferrule_target(self.task.target), 0, ""
        for index in itertools.islice(fresh, min(n_trial, len(self.space) - len(self.visited))):
            self.visited.add(index)
            result = _measured(self.task, config := self.space.get(index), measure_option["runner"])
            seconds, error = statistics.fmean(result.costs or [math.inf]), result.error
            logging.getLogger("autotvm").debug("%s: %s", config, error or f"{seconds * 1e3:.4f} ms")
            since_best += 1
            if seconds < self.best_seconds:
                self.best_config, self.best_seconds, self._best_index, since_best = config, seconds, index, 0
            for callback in callbacks:
                callback(self, [MeasureInput(target, self.task.workload, config)], [result])
            if early_stopping and since_best >= early_stopping:
                break
        if error and self.best_config is None:
            raise InvalidValueError(
                f"no setting of {self.task.workload} could be run; the last gave: {error}"
            )


class GridSearchTuner(Tuner):
    def _proposals(self) -> Iterator[int]:
        return iter(range(len(self.space)))


class RandomTuner(Tuner):
    def _proposals(self) -> Iterator[int]:
        while True:
            yield self._random.randrange(len(self.space))


class ClimbingTuner(RandomTuner):
    """For TVM's tuners that learn. Every other trial changes one knob of the best setting so far."""

    def _proposals(self) -> Iterator[int]:
        for anywhere in super()._proposals():
            yield anywhere
            if sizes := self.space.dims:
                knob = self._random.randrange(len(sizes))
                stride, size = math.prod(sizes[:knob]), sizes[knob]
                yield (
                    self._best_index
                    + (self._random.randrange(size) - self._best_index // stride % size) * stride
                )


def log_to_file(file_out: FilePath) -> _Callback:
    def append(_tuner: Tuner, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        with Path(file_out).open("a") as file:
            file.writelines(f"{line}\n" for line in map(encode, inputs, results))

    vars(append)["_file"] = file_out
    return append


def progress_bar(total: int, prefix: str = "", si_prefix: str = "G") -> _Callback:
    def show(tuner: Tuner, *_trials: object) -> None:
        done = len(tuner.visited)
        end = "\n" if done >= min(total, len(tuner.space)) else ""
        print(f"\r{prefix}{done}/{total}, best {tuner.best_seconds * 1e3:.4f} ms", end=end, file=sys.stderr)

    return show
