"""Searching a task's settings by building and timing them."""

import itertools
import logging
import math
import random
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

import ferrule
from ferrule._errors import InvalidValueError
from ferrule.tvm._arrays import array
from ferrule.tvm._autotvm.space import Config
from ferrule.tvm._autotvm.templates import MeasureInput, MeasureResult, Task, encode
from ferrule.tvm._base import FilePath, Node, refuse_options
from ferrule.tvm._devices import Device
from ferrule.tvm._kernels import build
from ferrule.tvm._targets import device_type, ferrule_target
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


def measure_option(builder: LocalBuilder | str, runner: LocalRunner | str) -> dict[str, LocalRunner]:
    refuse_options("measure_option", runner=runner != "local" and not isinstance(runner, LocalRunner))
    return {"runner": runner if isinstance(runner, LocalRunner) else LocalRunner()}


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

    def __init__(self, task: Task, *_model: object, **_options: object) -> None:
        """The options describe TVM's cost models, and there is none here."""
        self.task, self.space = task, task.config_space
        self.best_config: Config | None = None
        self.best_seconds, self._best_index = math.inf, 0
        self.visited: set[int] = set()
        self._random = random.Random(0)

    def _proposals(self) -> Iterator[int]:
        """They may repeat, but must reach every setting."""
        raise NotImplementedError

    def tune(
        self,
        n_trial: int,
        measure_option: dict[str, LocalRunner],
        early_stopping: int | None = None,
        callbacks: Sequence[_Callback] = (),
        si_prefix: str = "G",
    ) -> None:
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

    return append


def progress_bar(total: int, prefix: str = "", si_prefix: str = "G") -> _Callback:
    def show(tuner: Tuner, *_trials: object) -> None:
        done = len(tuner.visited)
        end = "\n" if done >= min(total, len(tuner.space)) else ""
        print(f"\r{prefix}{done}/{total}, best {tuner.best_seconds * 1e3:.4f} ms", end=end, file=sys.stderr)

    return show
