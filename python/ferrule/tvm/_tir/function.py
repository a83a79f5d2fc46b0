"""A function of loops, held as a schedule of the core."""

import copy
import functools
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from ferrule import _core, te
from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.te._build import Arguments
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import Node
from ferrule.tvm._containers import Array, Map
from ferrule.tvm._tensors import Tensor
from ferrule.tvm._tir.writer import Buffer, Writer


def core_argument(arg: Tensor | scalars.Var) -> te.Tensor | te.Expr:
    if isinstance(arg, scalars.Var):
        return arg._value if arg._holder is None else arg._holder
    if not isinstance(arg, Tensor):
        raise InvalidTypeError(f"an argument must be a tensor or a variable, not a {type_name(arg)}")
    return arg._tensor


class PrimFunc(Node):
    """It never changes. A `Schedule` makes new ones."""

    # For each operator that stands for one: its name in a module, and how it is called.
    operators: ClassVar[dict[str, tuple[str, Arguments]]] = {}
    _numbers = itertools.count()
    _tuning = b""  # A log for its builds.

    def __init__(
        self,
        params: Sequence[Buffer | scalars.Var],
        schedule: _core.te.Schedule,
        results: Mapping[int, te.Tensor],
    ) -> None:
        """`results` has the last contents of each buffer that is written, by position."""
        self.params, self._schedule, self._results = Array(params), schedule, results
        self.buffer_map = Map({x: x for x in params if isinstance(x, Buffer)})
        self.attrs: Map[str, object] = Map()
        self._blocks = {stage.operation_name(): stage for stage in schedule.stages()}
        self._buffers_of_blocks: Mapping[str, str] = {}

    @classmethod
    def _written_by(cls, writer: Writer, params: Sequence[Buffer | scalars.Var]) -> Self:
        written = {
            i: x._tensor._tensor._tensor
            for i, x in enumerate(params)
            if isinstance(x, Buffer) and x in writer.written
        }
        schedule = _core.te.stage_loops(writer.steps, list(written.values()))
        if any(stage.is_script() for stage in schedule.stages()):
            writer.require_sequential()
        function = cls(params, schedule, dict(zip(written, map(te.Tensor, schedule.outputs()), strict=True)))
        function._buffers_of_blocks = writer.buffers_of_blocks
        return function

    def _with(self, **fields: object) -> Self:
        changed = copy.copy(self)
        for cached in ("_lowered", "_operator_names"):
            vars(changed).pop(cached, None)
        vars(changed).update(fields)
        return changed

    def with_attr(self, key: str | Mapping[str, object], value: object = None) -> Self:
        return self._with(attrs=Map(dict(self.attrs) | ({key: value} if isinstance(key, str) else dict(key))))

    with_attrs = with_attr

    def without_attr(self, key: str) -> Self:
        return self._with(attrs=Map({name: x for name, x in self.attrs.items() if name != key}))

    @functools.cached_property
    def _lowered(self) -> te.Lowered:
        given: list[Any] = [core_argument(x._tensor if isinstance(x, Buffer) else x) for x in self.params]
        read = {te.Tensor(x) for stage in self._schedule.stages() for x in self._schedule.inputs(stage)}
        lowered = te.Lowered(
            te.Schedule._of(self._schedule),
            [self._results.get(i, x) for i, x in enumerate(given)],
            "cpu",
            fuses=True,
            contents={
                i: given[i] for i in self._results if given[i] in read and given[i] != self._results[i]
            },
        )
        lowered._arguments = lowered._arguments._replace(names=[x.name for x in self.params])
        return lowered

    @functools.cached_property
    def _operator_names(self) -> dict[str, str]:
        return {}

    def _operator(self, name: str) -> str:
        """The operator of the core that calls it, where a module has it under that name."""
        if name not in self._operator_names:
            own, lowered = f"tir.{re.sub(r'[^0-9A-Za-z]', '_', name)}_{next(self._numbers)}", self._lowered
            _core.te.register_graph(own, self._schedule, lowered._inputs, lowered._outputs)
            self._operator_names[name], self.operators[own] = own, (name, lowered._arguments)
        return self._operator_names[name]

    def _fingerprint(self) -> object:
        return self._lowered._graph.fingerprint(), repr(self._lowered._arguments[1:])

    def script(self, **_options: object) -> str:
        return repr(self._lowered) if self._results else "kernel() {\n}\n"

    __repr__ = script

    def show(self, **_options: object) -> None:
        print(self)


def create_prim_func(
    ops: Iterable[Tensor | scalars.Var], index_dtype_override: str | None = None
) -> PrimFunc:
    given = list(ops)
    results = {
        i: x
        for i, x in enumerate(map(core_argument, given))
        if isinstance(x, te.Tensor) and not x._tensor.is_placeholder()
    }
    if not results:
        raise InvalidValueError("none of the arguments is computed")
    params = [Buffer(x) if isinstance(x, Tensor) else x for x in given]
    function = PrimFunc(params, te.Schedule(list(results.values()))._schedule, results)
    return function.with_attr({"global_symbol": "main", "tir.noalias": True})
