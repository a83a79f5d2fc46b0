"""How TensorIR's blocks and loops lie in a schedule of the core."""

import copy
from dataclasses import dataclass
from typing import NamedTuple, Self

from ferrule import _core, te
from ferrule._errors import InvalidValueError
from ferrule.te._expr import as_size
from ferrule.tvm._tir.function import PrimFunc


class Loop(NamedTuple):
    """Two are equal if they are the same leaf of the same stage."""

    stage: te.Tensor
    leaf: te.Axis


@dataclass(frozen=True)
class _Start:
    """The block that `decompose_reduction` makes. The core writes its loops, so they are only for show."""

    update: str
    depth: int  # How many of that block's loops it shares.


class Blocks:
    """One function, as it is being scheduled."""

    def __init__(self, function: PrimFunc) -> None:
        self._function, self.core = function, function._schedule.copy()
        self.stages = {name: te.Tensor(stage) for name, stage in function._blocks.items()}
        self.buffers = dict(function._buffers_of_blocks)
        self.starts: dict[str, _Start] = {}
        self._keeping_unit_loops: set[te.Tensor] = set()
        self._for_show: dict[te.Tensor, _core.te.Schedule] = {}

    def copy(self) -> Self:
        made = copy.copy(self)
        vars(made).update({name: x.copy() for name, x in vars(self).items() if name != "_function"})
        made._for_show = {stage: schedule.copy() for stage, schedule in self._for_show.items()}
        return made

    def function(self) -> PrimFunc:
        blocks = {name: stage._tensor for name, stage in self.stages.items() if name not in self.starts}
        return self._function._with(
            _schedule=self.core.copy(), _blocks=blocks, _buffers_of_blocks=dict(self.buffers)
        )

    def check(self) -> None:
        for stage in self.core.stages():
            if not stage.is_script():
                self.core.loops_around(stage)

    def __getitem__(self, name: str) -> te.Tensor:
        if name not in self.stages:
            raise InvalidValueError(
                f"there is no block {name!r}; there are {', '.join(map(repr, self.stages))}"
            )
        if self.stages[name]._tensor.is_script():
            raise InvalidValueError(
                f"the block {name!r} runs as it is written, and cannot be scheduled\n"
                "  hint: each store in its loops must cover a buffer, as a formula or a plain reduction"
            )
        return self.stages[name]

    def name_of(self, stage: te.Tensor) -> str | None:
        return next((name for name, own in self.stages.items() if own.op == stage.op), None)

    def buffer_of(self, stage: te.Tensor) -> str:
        name = self.name_of(stage) or stage.name
        return self.buffers.get(name, name)

    def add(self, name: str, stage: te.Tensor) -> str:
        while name in self.stages:
            name += "_"
        self.stages[name] = stage
        return name

    def add_start(self, name: str, update: str, depth: int, loops: list[Loop]) -> str:
        extents = self.extents(self[update])
        stage = te.compute([extents[loop] for loop in loops], lambda *_: 0, name)
        self._for_show[stage] = te.Schedule(stage)._schedule
        self.starts[name := self.add(name, stage)] = _Start(update, depth)
        return name

    def stage(self, tensor: te.Tensor) -> te.Stage:
        return te.Stage(self._for_show.get(tensor, self.core), tensor._tensor)

    def extents(self, stage: te.Tensor) -> dict[Loop, int | te.Expr]:
        """Of the loops around its elements, outermost first, without those that TVM would not have."""
        around = self.stage(stage)._schedule.loops_around(stage._tensor)
        return {
            Loop(te.Tensor(owner), te.Axis(leaf)): as_size(extent)
            for owner, leaf, extent, is_implied in around
            if not is_implied
            or _core.te.constant(extent) != 1
            or te.Tensor(owner) in self._keeping_unit_loops
        }

    def loops(self, name: str) -> list[Loop]:
        start = self.starts.get(name)
        return (self.loops(start.update)[: start.depth] if start else []) + list(self.extents(self[name]))

    def inputs(self, stage: te.Tensor) -> list[te.Tensor]:
        """What it reads, in that order, looking through the stages that are no longer blocks."""
        found: dict[te.Tensor, None] = {}
        for source in map(te.Tensor, self.core.inputs(stage._tensor)):
            is_stored = source._tensor.is_placeholder() or self.name_of(source) is not None
            found |= dict.fromkeys([source] if is_stored else self.inputs(source))
        return list(found)

    def keep_unit_loops(self, stage: te.Tensor, keeps: bool) -> None:
        (self._keeping_unit_loops.add if keeps else self._keeping_unit_loops.discard)(stage)

    def attached_at(self, loop: Loop) -> list[te.Tensor]:
        places = ((te.Tensor(stage), self.core.attachment(stage)) for stage in self.core.stages())
        return [
            stage for stage, place in places if place and Loop(te.Tensor(place[0]), te.Axis(place[1])) == loop
        ]
