"""Lowering and building schedules."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

import ferrule
from ferrule import te
from ferrule._arguments import as_list, type_name
from ferrule._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ferrule.te._build import Arguments, compile_lowered
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._applied import as_file
from ferrule.tvm._arrays import NDArray
from ferrule.tvm._base import FilePath, Node, refuse_options
from ferrule.tvm._containers import Array
from ferrule.tvm._libraries import Module, read_module
from ferrule.tvm._module import IRModule
from ferrule.tvm._refusals import refuse
from ferrule.tvm._schedules import Schedule
from ferrule.tvm._targets import Target, TargetLike, Targets, ferrule_target
from ferrule.tvm._tensors import Tensor
from ferrule.tvm._tir.function import PrimFunc, core_argument


class LoweredFunc(Node):
    """One with a `refusal` can only be printed."""

    def __init__(
        self, name: str, lowered: te.Lowered, refusal: InvalidValueError | None = None, tuning: bytes = b""
    ) -> None:
        self._tuning = tuning
        self.name, self._lowered, self._refusal = name, lowered, refusal

    def __repr__(self) -> str:
        return repr(self._lowered)

    script = astext = __repr__

    def show(self) -> None:
        print(self)


_Lowered: TypeAlias = LoweredFunc | Sequence[LoweredFunc] | IRModule | PrimFunc


def _functions_of(lowered: _Lowered, name: str) -> list[LoweredFunc]:
    """A `PrimFunc` answers to its global symbol, and to the name that it is given."""
    if isinstance(lowered, IRModule) and lowered._functions:
        raise InvalidValueError(
            "this module has functions of Relax or Relay; build it with tvm.compile or relay.build"
        )
    if isinstance(lowered, IRModule | PrimFunc):
        kernels = lowered._kernels if isinstance(lowered, IRModule) else {name: lowered}
        symbols = {str(x.attrs["global_symbol"]): x for x in kernels.values() if "global_symbol" in x.attrs}
        return [
            LoweredFunc(own, kernel._lowered, tuning=kernel._tuning or lowered._tuning)
            for own, kernel in (kernels | symbols | kernels).items()
        ]
    return list(lowered) if isinstance(lowered, Array) else as_list(lowered)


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

    @property
    def mod(self) -> Self:
        return self

    def jit(self, **_options: object) -> Self:
        return self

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


def _lowered(
    schedule: Schedule | None, args: Iterable[Tensor | scalars.Var] | None, name: str, binds: object
) -> LoweredFunc:
    if not isinstance(schedule, Schedule):
        raise InvalidTypeError(f"expected a schedule, but got {type_name(schedule)}")
    if binds:
        raise UnsupportedError("binds is not offered by Ferrule, whose arguments are all dense arrays")
    if args is None:
        raise InvalidValueError("a schedule needs its args")
    arguments = [core_argument(arg) for arg in args]
    try:
        lowered = te.Lowered(schedule._schedule, arguments, "cpu", fuses=schedule._tuning is not None)
        return LoweredFunc(name, lowered, tuning=schedule._tuning or b"")
    except InvalidValueError as refusal:
        # To look at loops, people list no results, or a stage that is never stored.
        inputs = [x for x in arguments if not isinstance(x, te.Tensor) or x._tensor.is_placeholder()]
        results = [x for op in schedule.outputs for x in op._op.outputs if not x._tensor.is_placeholder()]
        return LoweredFunc(name, te.Lowered(schedule._schedule, [*inputs, *results], "cpu"), refusal)


def lower(
    inp: Schedule | IRModule | PrimFunc | None = None,
    args: Iterable[Tensor | scalars.Var] | None = None,
    name: str = "main",
    binds: object = None,
    simple_mode: bool = False,
    *,
    sch: Schedule | None = None,
) -> Any:
    if isinstance(inp, IRModule | PrimFunc):
        return inp if isinstance(inp, IRModule) else IRModule({name: inp})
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
    models, arguments = {}, {}
    kernels: dict[tuple[te.Lowered, str], te.Kernel] = {}
    for place, functions in inputs.items() if isinstance(inputs, dict) else [(target, inputs)]:
        for function in _functions_of(functions, "main" if name == "default_function" else name):
            if not isinstance(function, LoweredFunc):
                raise InvalidTypeError(
                    f"build takes a schedule or what lower gives, not a {type_name(function)}"
                )
            if function.name in models:
                raise InvalidValueError(f"two functions are called {function.name!r}")
            if function._refusal is not None:
                raise function._refusal
            source = function._lowered, ferrule_target(place, target_host)
            if source not in kernels:
                with as_file(function._tuning) as log:
                    kernels[source] = compile_lowered(*source, tuning=log)
            kernel = kernels[source]
            models[function.name], arguments[function.name] = kernel.model, kernel._arguments
    built = _Kernels(models, arguments)
    built._sources = list(kernels)
    return built


def build_loops(
    mod: IRModule | PrimFunc, target: Targets | None = None, pipeline: object = "default"
) -> Module:
    """As `tvm.tirx.build` takes its arguments."""
    refuse_options("build", pipeline=callable(pipeline))
    return build(mod, target=target)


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
