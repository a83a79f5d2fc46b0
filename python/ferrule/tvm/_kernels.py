"""Lowering and building schedules."""

from collections.abc import Callable, Mapping
from typing import Any

from ferrule import te
from ferrule._arguments import as_list, type_name
from ferrule._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ferrule.te._build import Arguments
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._arrays import NDArray
from ferrule.tvm._base import Node, refuse_options
from ferrule.tvm._containers import Array
from ferrule.tvm._libraries import Module
from ferrule.tvm._schedules import Schedule
from ferrule.tvm._targets import ferrule_target
from ferrule.tvm._tensors import Tensor


class LoweredFunc(Node):
    def __init__(self, name: str, lowered: te.Lowered) -> None:
        self.name, self._lowered = name, lowered

    def __repr__(self) -> str:
        return repr(self._lowered)

    script = astext = __repr__

    def show(self) -> None:
        print(self)


class _Kernels(Module, kind="kernels"):
    """The details are each function's `Arguments`."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.entry_name = next(iter(self._models), self.entry_name)

    def _functions(self) -> Mapping[str, Callable[..., Any]]:
        def function(kernel: te.Kernel) -> Callable[..., None]:
            def call(*args: Any) -> None:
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


def _argument(arg: Any) -> Any:
    if isinstance(arg, scalars.Var):
        return arg._value if arg._holder is None else arg._holder
    if not isinstance(arg, Tensor):
        raise InvalidTypeError(f"an argument must be a tensor or a variable, not a {type_name(arg)}")
    return arg._tensor


def _lowered(schedule: Any, args: Any, name: str, binds: Any) -> LoweredFunc:
    if not isinstance(schedule, Schedule):
        raise InvalidTypeError(f"expected a schedule, but got {type_name(schedule)}")
    if binds:
        raise UnsupportedError("binds is not offered by Ferrule, whose arguments are all dense arrays")
    if args is None:
        raise InvalidValueError("a schedule needs its args")
    return LoweredFunc(name, te.Lowered(schedule._schedule, [_argument(arg) for arg in args], "cpu"))


def lower(
    inp: Any = None,
    args: Any = None,
    name: str = "main",
    binds: Any = None,
    simple_mode: bool = False,
    *,
    sch: Any = None,
) -> LoweredFunc:
    lowered = _lowered(inp or sch, args, name, binds)
    repr(lowered)  # It checks the schedule.
    return lowered


def build(
    inputs: Any,
    args: Any = None,
    target: Any = None,
    target_host: Any = None,
    name: str = "default_function",
    binds: Any = None,
    runtime: Any = None,
) -> Module:
    refuse_options("build", runtime=runtime)
    if isinstance(inputs, Schedule):
        inputs = _lowered(inputs, args, name, binds)
    models, arguments = {}, {}
    for place, functions in inputs.items() if isinstance(inputs, dict) else [(target, inputs)]:
        for function in functions if isinstance(functions, Array) else as_list(functions):
            if not isinstance(function, LoweredFunc):
                raise InvalidTypeError(
                    f"build takes a schedule or what lower gives, not a {type_name(function)}"
                )
            if function.name in models:
                raise InvalidValueError(f"two functions are called {function.name!r}")
            kernel = te.build(function._lowered, target=ferrule_target(place, target_host))
            models[function.name], arguments[function.name] = kernel.model, kernel._arguments
    return _Kernels(models, arguments)
