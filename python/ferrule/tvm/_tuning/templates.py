"""Templates, the tasks that are made of them, and the log that says how each is best set."""

import contextlib
import functools
import json
import os
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ferrule._errors import FileError, FormatError, InvalidValueError
from ferrule.tvm._applied import applying, is_tuning_log, read_log
from ferrule.tvm._base import FilePath, Node, setting
from ferrule.tvm._targets import Target, TargetLike, ferrule_target
from ferrule.tvm._tuning.space import Config, ConfigSpace

_VERSION = 1

_templates: dict[str, Callable[..., Any]] = {}
_config: ContextVar[Config | None] = ContextVar("config", default=None)
_best: ContextVar[Mapping[tuple[str, str], Mapping[str, str]] | None] = ContextVar("best", default=None)


def get_config() -> Config:
    if (config := _config.get()) is None:
        raise InvalidValueError("get_config belongs inside a template")
    return config


def _instantiate(name: str, args: Sequence[object], config: Config) -> Any:
    with setting(_config, config):
        return _templates[name](*args)


def _workload(name: str, args: Sequence[object]) -> str:
    return f"{name}({', '.join(map(str, args))})"


def template(task_name: str | Callable[..., Any], func: Callable[..., Any] | None = None) -> Any:
    """Called on its own, a template takes the best setting that is being applied, or else the first."""
    if callable(task_name):
        return template(task_name.__name__, task_name)
    if func is None:
        return functools.partial(template, task_name)
    _templates[task_name] = func

    @functools.wraps(func)
    def call(*args: object) -> Any:
        wanted = (_best.get() or {}).get((_workload(task_name, args), ferrule_target(None)))
        return _instantiate(task_name, args, Config(wanted))

    vars(call)["_task_name"] = task_name
    return call


class Task(Node):
    def __init__(
        self,
        task_name: str | Callable[..., Any],
        args: Sequence[object],
        target: TargetLike,
        target_host: TargetLike | None = None,
    ) -> None:
        self.name: str = task_name if isinstance(task_name, str) else getattr(task_name, "_task_name", "")
        if self.name not in _templates:
            raise InvalidValueError(f"there is no template {self.name!r}; there are {sorted(_templates)}")
        self.args, self.target = tuple(args), Target(target, target_host)
        self.workload = _workload(self.name, args)
        self.instantiate(first := Config())
        self.config_space, self.flop = ConfigSpace(first.space_map), first.flop

    def instantiate(self, config: Config) -> Any:
        with self.target:
            return _instantiate(self.name, self.args, config)

    def __repr__(self) -> str:
        return f"Task({self.workload})"


class MeasureInput(NamedTuple):
    target: str
    workload: str
    config: Config


class MeasureResult(NamedTuple):
    """Seconds for a call. A setting that failed has none, and says why."""

    costs: Sequence[float]
    error: str = ""

    @property
    def error_no(self) -> int:
        return int(bool(self.error))


Record: TypeAlias = tuple[MeasureInput, MeasureResult]


def encode(inp: MeasureInput, result: MeasureResult) -> str:
    trial = {"workload": inp.workload, "target": inp.target, "knobs": inp.config._wanted}
    return json.dumps({"version": _VERSION, **trial, "seconds": list(result.costs), "error": result.error})


def load_from_file(filepath: FilePath) -> Iterator[Record]:
    try:
        lines = Path(filepath).read_bytes().splitlines()
    except OSError as error:
        raise FileError(f"cannot read {os.fspath(filepath)!r}: {error.strerror}") from None
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            trial = json.loads(line)
            if trial["version"] != _VERSION:
                raise ValueError(f"its version is {trial['version']}")
            costs = [float(seconds) for seconds in trial["seconds"]]
            record = MeasureInput(trial["target"], trial["workload"], Config(trial["knobs"]))
            yield record, MeasureResult(costs, trial["error"])
        except (KeyError, TypeError, ValueError) as error:
            raise FormatError(
                f"line {number} of {os.fspath(filepath)!r} is not a trial that Ferrule logged ({error})\n"
                "  hint: what TVM itself tuned must be tuned again"
            ) from None


def _fastest(records: FilePath | Iterable[Record]) -> dict[tuple[str, str], Record]:
    """By workload and target."""
    trials = load_from_file(records) if isinstance(records, str | os.PathLike) else records
    ordered = sorted((x for x in trials if x[1].costs), key=lambda x: -statistics.fmean(x[1].costs))
    return {(trial.workload, trial.target): (trial, result) for trial, result in ordered}


def pick_best(in_file: FilePath, out_file: FilePath) -> None:
    """What `out_file` already holds takes part."""
    if is_tuning_log(log := read_log(in_file)):
        held = read_log(out_file)
        Path(out_file).write_bytes(held + log.partition(b"\n")[2] if held else log)
        return
    files = [in_file, out_file] if Path(out_file).exists() else [in_file]
    best = _fastest([record for file in files for record in load_from_file(file)])
    Path(out_file).write_text("".join(f"{encode(*record)}\n" for record in best.values()))


@contextlib.contextmanager
def apply_history_best(records: FilePath | Iterable[Record] | None) -> Iterator[None]:
    if isinstance(records, str | os.PathLike) and is_tuning_log(log := read_log(records)):
        with applying(log):
            yield
        return
    best = {key: trial.config._wanted for key, (trial, _) in _fastest(records or ()).items()}
    with setting(_best, {**(_best.get() or {}), **best}):
        yield
