"""Lowering and building schedules."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import ferrule
from ferrule import te
from ferrule._arguments import as_list, type_name
from ferrule._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ferrule.te._build import Arguments
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._arrays import NDArray
from ferrule.tvm._base import FilePath, Node, refuse_options
from ferrule.tvm._containers import Array
from ferrule.tvm._libraries import Module, read_module
from ferrule.tvm._refusals import refuse
from ferrule.tvm._schedules import Schedule
from ferrule.tvm._targets import Target, TargetLike, Targets, ferrule_target
from ferrule.tvm._tensors import Tensor


class LoweredFunc(Node):
    """One with a `refusal` can only be printed."""

    def __init__(self, name: str, lowered: te.Lowered, refusal: InvalidValueError | None = None) -> None:
        self.name, self._lowered, self._refusal = name, lowered, refusal

    def __repr__(self) -> str:
        return repr(self._lowered)

    script = astext = __repr__

    def show(self) -> None:
        print(self)


_Lowered: TypeAlias = LoweredFunc | Sequence[LoweredFunc]


class _Kernels(Module, kind="kernels"):
    """The details are each function's `Arguments`."""

    _sources: Sequence[tuple[te.Lowered, str]] = ()  # Each with its target. They are not saved.

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.entry_name = next(iter(self._models), self.entry_name)
        self.imported_modules = () if self._device_type() == "cpu" else (self,)

    def get_source(self, fmt: str = "") -> str:
        """The loops that were compiled."""
        if fmt or not self._sources:
            refuse("runtime.Module.get_source")
        return "\n".join(lowered._graph.print(target) for lowered, target in self._sources)

    inspect_source = get_source

    def save(self, file_name: FilePath, fmt: str = "") -> None:
        """An object file is the same archive as a library."""
        kind = fmt or Path(file_name).suffix.lstrip(".")
        if kind in ("ll", "bc", "s", "asm", "c", "cc", "cu", "ptx", "cubin"):
            raise UnsupportedError(
                f"save: the format {kind!r} is not offered by Ferrule; save an object file"
            )
        self.export_library(file_name)

    write_to_file = save

    def _functions(self) -> Mapping[str, Callable[..., None]]:
        def function(kernel: te.Kernel) -> Callable[..., None]:
            def call(*args: object) -> None:
                if len(args) != len(names := kernel._arguments.names):
                    raise InvalidTypeError(
                        f"the function takes ({', '.join(names)}), but was given {len(args)} arguments"
                    )
                kernel(*(x._array if isinstance(x, NDArray) else scalars.to_dim(x) for x in args))

            return call

        return {
            name: function(te.Kernel(model, Arguments(*self._details[name])))
            for name, model in self._models.items()
        }


def _argument(arg: Tensor | scalars.Var) -> te.Tensor | te.Expr:
    if isinstance(arg, scalars.Var):
        return arg._value if arg._holder is None else arg._holder
    if not isinstance(arg, Tensor):
        raise InvalidTypeError(f"an argument must be a tensor or a variable, not a {type_name(arg)}")
    return arg._tensor


def _lowered(
    schedule: Schedule | None, args: Iterable[Tensor | scalars.Var] | None, name: str, binds: object
) -> LoweredFunc:
    if not isinstance(schedule, Schedule):
        raise InvalidTypeError(f"expected a schedule, but got {type_name(schedule)}")
    if binds:
        raise UnsupportedError("binds is not offered by Ferrule, whose arguments are all dense arrays")
    if args is None:
        raise InvalidValueError("a schedule needs its args")
    arguments = [_argument(arg) for arg in args]
    try:
        return LoweredFunc(name, te.Lowered(schedule._schedule, arguments, "cpu"))
    except InvalidValueError as refusal:
        # To look at loops, people list no results, or a stage that is never stored.
        inputs = [x for x in arguments if not isinstance(x, te.Tensor) or x._tensor.is_placeholder()]
        results = [x for op in schedule.outputs for x in op._op.outputs if not x._tensor.is_placeholder()]
        return LoweredFunc(name, te.Lowered(schedule._schedule, [*inputs, *results], "cpu"), refusal)


def lower(
    inp: Schedule | None = None,
    args: Iterable[Tensor | scalars.Var] | None = None,
    name: str = "main",
    binds: object = None,
    simple_mode: bool = False,
    *,
    sch: Schedule | None = None,
) -> LoweredFunc:
    lowered = _lowered(inp or sch, args, name, binds)
    repr(lowered)  # It checks the schedule.
    return lowered


def build(
    inputs: Schedule | _Lowered | dict[str | Target, _Lowered],
    args: Iterable[Tensor | scalars.Var] | None = None,
    target: Targets | None = None,
    target_host: TargetLike | None = None,
    name: str = "default_function",
    binds: object = None,
    runtime: object = None,
) -> Module:
    refuse_options("build", runtime=runtime)
    if isinstance(inputs, Schedule):
        inputs = _lowered(inputs, args, name, binds)
    models, arguments, sources = {}, {}, []
    for place, functions in inputs.items() if isinstance(inputs, dict) else [(target, inputs)]:
        for function in functions if isinstance(functions, Array) else as_list(functions):
            if not isinstance(function, LoweredFunc):
                raise InvalidTypeError(
                    f"build takes a schedule or what lower gives, not a {type_name(function)}"
                )
            if function.name in models:
                raise InvalidValueError(f"two functions are called {function.name!r}")
            if function._refusal is not None:
                raise function._refusal
            kernel = te.build(function._lowered, target=(own := ferrule_target(place, target_host)))
            models[function.name], arguments[function.name] = kernel.model, kernel._arguments
            sources.append((function._lowered, own))
    built = _Kernels(models, arguments)
    built._sources = sources
    return built


def create_shared(
    output: FilePath, objects: FilePath | Sequence[FilePath], options: object = None, cc: object = None
) -> None:
    """Joins what `Module.save` wrote into one library. It needs no linker, and takes nothing else."""
    models: dict[str, ferrule.Model] = {}
    arguments: dict[str, Arguments] = {}
    for path in map(os.fspath, as_list(objects)):
        if not isinstance(part := read_module(path, repr(path)), _Kernels):
            raise UnsupportedError(f"{path!r} is a whole model, which load_module opens as it is")
        if shared := models.keys() & part._models.keys():
            raise InvalidValueError(f"two functions are called {min(shared)!r}")
        models, arguments = models | part._models, arguments | part._details
    _Kernels(models, arguments).export_library(output)
