"""dlight's rules. Those of one's own are applied, and TVM's give way to Ferrule's schedules."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ferrule.tvm._base import Node
from ferrule.tvm._containers import items_of
from ferrule.tvm._module import IRModule
from ferrule.tvm._passes import ModulePass, Pass, PassInfo
from ferrule.tvm._targets import Target
from ferrule.tvm._tir.function import PrimFunc
from ferrule.tvm._tir.schedule import Schedule
from ferrule.tvm._tir.trace import BlockRV, LoopRV
from ferrule.tvm._tuning.search import announce

# ruff: noqa: N802 - These are TVM's names.

_SCHEDULED = {"tir.is_scheduled": True, "tirx.is_scheduled": True}


class ScheduleRule(Node):
    def __init__(self, *_sizes: int) -> None:
        pass

    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Any:
        """Gives a schedule, a list of them, or None."""

    @staticmethod
    def from_callable(name: str) -> Callable[[Callable[..., Any]], "ScheduleRule"]:
        return lambda function: type(name, (ScheduleRule,), {"apply": staticmethod(function)})()


class IterInfo(NamedTuple):
    kind: str
    dom: Any
    loop_rv: LoopRV


class BlockInfo(NamedTuple):
    name: str
    iters: list[IterInfo]
    block_rv: BlockRV

    def dom(self) -> list[Any]:
        return [x.dom for x in self.iters]

    def dom_kind(self) -> str:
        return "".join(x.kind for x in self.iters)

    def is_reduction(self) -> bool:
        return "R" in self.dom_kind()

    def is_injective(self) -> bool:
        return not self.is_reduction()


def normalize_prim_func(sch: Schedule) -> list[BlockInfo] | None:
    """None if some block cannot be scheduled."""

    def described(loop: LoopRV) -> IterInfo:
        blocks, (stage, leaf) = sch._loop(loop)
        return IterInfo("R" if blocks.stage(stage).reduces(leaf) else "S", sch.get(loop).extent, loop)

    found = sch.get_child_blocks(root := sch.get_block("root"))
    if any(stage._tensor.is_script() for stage in sch._block(root)[0].stages.values()):
        return None
    return [BlockInfo(block._name, [*map(described, sch.get_loops(block))], block) for block in found]


def ApplyDefaultSchedule(*rules: ScheduleRule) -> Pass:
    def scheduled(function: PrimFunc) -> PrimFunc:
        for rule in () if _SCHEDULED.keys() & set(function.attrs) else rules:
            if found := rule.apply(function, Target.current() or Target("llvm"), False):
                made: PrimFunc = items_of(found)[0].mod["main"].with_attr(_SCHEDULED)
                return made
        return function

    def apply(mod: IRModule, _context: object) -> IRModule:
        mod.update({name: scheduled(kernel) for name, kernel in mod._kernels.items()})
        return mod

    announce()
    return ModulePass(PassInfo(0, "ApplyDefaultSchedule"), apply)
