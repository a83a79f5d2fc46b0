"""MetaSchedule's entry points, on Ferrule's own schedules and tuner."""

import contextlib
from pathlib import Path
from typing import Any, Self

from ferrule.tvm import _executors, _graph_executor
from ferrule.tvm._applied import applying, read_log
from ferrule.tvm._arrays import Params
from ferrule.tvm._base import FilePath, Node
from ferrule.tvm._module import IRModule, Source
from ferrule.tvm._passes import ModulePass, Pass, PassInfo
from ferrule.tvm._targets import TargetLike
from ferrule.tvm._tir.function import PrimFunc
from ferrule.tvm._tir.schedule import Schedule
from ferrule.tvm._tuning.search import Program, programs_in, search_all

# ruff: noqa: N802 - These are TVM's names.


def _log_in(work_dir: FilePath) -> Path:
    return Path(work_dir, "tuning.jsonl")


class Database(Node):
    """What a folder's log held when this was made. Builds inside a `with` of it use that."""

    def __init__(self, *, work_dir: FilePath, **_options: object) -> None:
        self._log, self._entered = read_log(_log_in(work_dir)), contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._entered.enter_context(applying(self._log))
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.close()


def extract_tasks(
    mod: Source, target: TargetLike, params: Params | None = None, **_options: object
) -> list[Program]:
    return programs_in(mod, target, params)


def tune_program(
    mod: Source | PrimFunc,
    params: Params | None,
    target: TargetLike | None,
    work_dir: FilePath,
    max_trials_global: int,
    *,
    runner: object = "local",
    **_search: object,
) -> Database:
    Path(work_dir).mkdir(parents=True, exist_ok=True)
    search_all(programs_in(mod, target, params), _log_in(work_dir), max_trials_global, runner)
    return Database(work_dir=work_dir)


def tune_tir(
    mod: IRModule | PrimFunc, target: TargetLike, work_dir: FilePath, max_trials_global: int, **search: Any
) -> Database:
    return tune_program(mod, None, target, work_dir, max_trials_global, **search)


def compile_tir(database: Database, mod: IRModule | PrimFunc, target: TargetLike) -> Schedule:
    """It prints as the loops that were written, and is built with the compiler's own."""
    kernels = mod._kernels if isinstance(mod, IRModule) else {"main": mod}
    return Schedule(IRModule({name: kernel._with(_tuning=database._log) for name, kernel in kernels.items()}))


def compile_relax(
    database: Database, mod: Source, target: TargetLike, params: Params | None, enable_warning: bool = False
) -> Any:
    with database:
        return _executors.build(mod, target, params)


def compile_relay(
    database: Database,
    mod: Source,
    target: TargetLike,
    params: Params | None,
    *,
    backend: str = "graph",
    **_options: object,
) -> Any:
    with database:
        return (_executors.compile if backend == "vm" else _graph_executor.build)(mod, target, params=params)


def MetaScheduleTuneIRMod(
    params: Params | None, work_dir: FilePath, max_trials_global: int, *_args: object, **_options: object
) -> Pass:
    def tune(mod: IRModule, _context: object) -> IRModule:
        tune_program(mod, params, None, work_dir, max_trials_global)
        return mod

    return ModulePass(PassInfo(0, "MetaScheduleTuneIRMod"), tune)


def MetaScheduleTuneTIR(work_dir: FilePath, max_trials_global: int) -> Pass:
    return MetaScheduleTuneIRMod(None, work_dir, max_trials_global)


def MetaScheduleApplyDatabase(work_dir: FilePath | None = None, enable_warning: bool = False) -> Pass:
    """Without a folder, it is left to the `with` of a database around the build."""

    def apply(mod: IRModule, _context: object) -> IRModule:
        mod._tuning = mod._tuning if work_dir is None else read_log(_log_in(work_dir))
        return mod

    return ModulePass(PassInfo(0, "MetaScheduleApplyDatabase"), apply)
