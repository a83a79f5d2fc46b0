"""From a schedule to something that can be read, or called."""

import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrule import _core
from ferrule._arguments import as_integer, as_text, as_threads, type_name
from ferrule._devices import DeviceArray
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule._model import Model
from ferrule.te._expr import Expr
from ferrule.te._schedule import Schedule
from ferrule.te._tensor import Tensor, placeholder


def _is_size(value: object) -> bool:
    return isinstance(value, Expr) and _core.te.is_size(value._node)


class Arguments(NamedTuple):
    """What a kernel is called with. The rest are positions among the names."""

    names: Sequence[str]
    inputs: Sequence[int]
    outputs: Sequence[int]
    sizes: Sequence[tuple[int, int | None]]  # Those that no input shows. For an output's, with the axis.


class Lowered:
    """A schedule as it stood when `lower` was called, with its arguments. It prints as loops."""

    def __init__(
        self,
        schedule: Schedule,
        args: Sequence[Tensor | Expr],
        target: str,
        *,
        fuses: bool = False,
        contents: Mapping[int, Tensor] | None = None,
    ) -> None:
        """`contents` has the placeholder for each output, by position, whose array is read as well.

        With `fuses`, the compiler schedules the stages that have plain loops.
        """
        if not isinstance(schedule, Schedule):
            raise InvalidTypeError(
                f"expected a schedule from te.create_schedule, not a {type_name(schedule)}"
            )
        if not isinstance(args, Sequence) or not all(isinstance(x, Tensor) or _is_size(x) for x in args):
            raise InvalidTypeError("the arguments must be a list of tensors, and of sizes from te.var")
        if len(set(map(hash, args))) < len(args):
            raise InvalidValueError("an argument is listed twice")
        self._target = as_text(target, "target")
        tensors = {i: x for i, x in enumerate(args) if isinstance(x, Tensor)}
        computed = [i for i, x in tensors.items() if not x._tensor.is_placeholder()]
        read = {i: x for i, x in tensors.items() if i not in computed} | dict(contents or {})
        given = sorted(read)
        if not computed:
            raise InvalidValueError("none of the arguments is computed")

        sizes: list[tuple[int, int | None]] = []
        shown = {hash(size) for i in given for size in tensors[i].shape if _is_size(size)}
        carriers = []
        places: list[tuple[Any, int, int | None]] = [
            (x, i, None) for i, x in enumerate(args) if i not in tensors
        ]
        places += [(size, i, axis) for i in computed for axis, size in enumerate(tensors[i].shape)]
        for size, position, axis in places:
            if _is_size(size) and (axis is None or hash(size) not in shown):
                shown.add(hash(size))
                sizes.append((position, axis))
                carriers.append(placeholder((size, 0), bool, repr(size)))
        self._inputs = [x._tensor for x in (*carriers, *(read[i] for i in given))]
        self._outputs = [tensors[i]._tensor for i in computed]
        self._arguments = Arguments([getattr(x, "name", repr(x)) for x in args], given, computed, sizes)
        self._graph = _core.te.Graph(schedule._schedule, self._inputs, self._outputs, fuses)

    def __repr__(self) -> str:
        return self._graph.print(self._target)


class Kernel:
    """A built schedule. Call it with an array for each argument, or leave out those that are computed."""

    def __init__(self, model: Model, arguments: Arguments) -> None:
        self._model, self._arguments = model, arguments

    @property
    def model(self) -> Model:
        """The same code as a model, which can be saved."""
        return self._model

    def __call__(self, *arrays: Any) -> Any:
        """Fills the arrays that are given for the outputs. Without them, returns one array or a tuple."""
        feeds, out = self._arrange(arrays)
        results = self._model.run(
            feeds, out, on_device=any(isinstance(x, DeviceArray) for x in arrays) and not out
        )
        return None if out else results[0] if len(results) == 1 else tuple(results)

    def time(self, *arrays: Any, repeat: int = 5) -> float:
        """The median seconds for a call, over `repeat` bursts of 50 ms, without copies to or from a GPU."""
        feeds, out = self._arrange(arrays)
        if device := self._model.device:
            feeds, out = {name: DeviceArray(x, device) for name, x in feeds.items()}, None
        results = self._model.run(feeds, out, on_device=bool(device))

        def burst() -> float:
            start, calls = time.perf_counter(), 0
            while (seconds := time.perf_counter() - start) < 0.05 or not calls:
                self._model.run(feeds, results)
                calls += 1
            return seconds / calls

        return statistics.median(burst() for _ in range(as_integer(repeat, "repeat", 1)))

    def _copy_of(self, array: Any) -> Any:
        """An array that is both read and written must not change while it is being read."""
        return DeviceArray(array.numpy(), array.device) if isinstance(array, DeviceArray) else np.array(array)

    def _arrange(self, arrays: tuple[Any, ...]) -> tuple[dict[str, Any], list[Any] | None]:
        names, inputs, outputs, sizes = self._arguments
        everything = list(range(len(names)))
        required = [i for i in everything if i not in outputs]
        if len(arrays) not in (len(everything), len(required)):
            raise InvalidTypeError(
                f"the kernel takes {len(everything)} arguments ({', '.join(names)}), "
                f"or {len(required)} without its outputs, but was given {len(arrays)}"
            )
        given = dict(zip(everything if len(arrays) == len(everything) else required, arrays, strict=True))

        def size_from(position: int, axis: int | None) -> Any:
            if axis is None:
                return as_integer(given[position], f"the size {names[position]}", 0)
            if len(shape := getattr(given.get(position), "shape", ())) <= axis:
                raise InvalidValueError(f"only an array for {names[position]} can say how large it is")
            return shape[axis]

        values = [np.empty((size_from(*place), 0), bool) for place in sizes]
        values += [self._copy_of(given[i]) if i in outputs else given[i] for i in inputs]
        feeds = {port.name: value for port, value in zip(self._model.inputs, values, strict=True)}
        return feeds, [given[i] for i in outputs] if len(given) == len(everything) else None


def lower(schedule: Schedule, args: Sequence[Tensor | Expr], target: str = "cpu") -> Lowered:
    """Checks the schedule, and gives something that prints as its loops, and that `build` takes too."""
    lowered = Lowered(schedule, args, target)
    repr(lowered)
    return lowered


def build(
    schedule: Schedule | Lowered,
    args: Sequence[Tensor | Expr] | None = None,
    target: str | None = None,
    threads: int | None = None,
) -> Kernel:
    """Compiles a schedule, or what `lower` gave.

    Args:
        schedule: It may go on to be changed, and built again.
        args: The placeholders, the tensors to compute, and any sizes that neither has as a whole dimension.
        target: As for `ferrule.compile`. The default is what was given to `lower`, or else "cpu".
        threads: How many threads a parallel loop uses on a CPU.
    """
    if not isinstance(schedule, Lowered):
        schedule = Lowered(schedule, args, "cpu")  # type: ignore[arg-type]
    elif args is not None:
        raise InvalidValueError("the arguments were already given to lower")
    return compile_lowered(
        schedule, schedule._target if target is None else as_text(target, "target"), threads
    )


def compile_lowered(
    lowered: Lowered, target: str, threads: int | None = None, tuning: str | None = None
) -> Kernel:
    options = _core.make_options(target, "auto", {}, [], "main", [], "", as_threads(threads), False, True)
    if tuning is not None:
        options.tuning = tuning
    return Kernel(Model(_core.compile(lowered._graph, options)), lowered._arguments)
