"""TensorIR's schedules, on the core's primitives."""

import copy
import functools
import itertools
import math
import operator
import random
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, Self, TypeAlias, TypeVar, cast

from ferrule import te
from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import Node
from ferrule.tvm._containers import Array, items_of
from ferrule.tvm._module import IRModule
from ferrule.tvm._schedules import core_scope
from ferrule.tvm._tir.blocks import Blocks, Loop
from ferrule.tvm._tir.function import PrimFunc
from ferrule.tvm._tir.trace import BlockRV, LoopRV, Trace
from ferrule.tvm._tir.writer import thread_mark

_Block: TypeAlias = BlockRV | str
_Method = TypeVar("_Method", bound=Callable[..., Any])


def _primitive(method: _Method) -> _Method:
    """It joins the trace. If it is refused, or leaves a schedule that would be, nothing changes."""

    @functools.wraps(method)
    def call(self: "Schedule", *args: object, **keywords: object) -> object:
        trial = self.copy()
        result = method(trial, *args, **keywords)
        for blocks in trial._functions.values():
            blocks.check()
        trial.trace._add(method.__name__, args, keywords, result)
        vars(self).update(vars(trial))
        return result

    return cast(_Method, call)


class Schedule(Node):
    def __init__(self, mod: IRModule | PrimFunc, *, seed: int | None = None, **_checks: object) -> None:
        self._module = IRModule({"main": mod}) if isinstance(mod, PrimFunc) else mod.clone()
        self._functions: dict[str, Blocks] = {}
        self._loops: dict[LoopRV, Loop] = {}
        self._working_on: str | None = None
        self._random, self.trace = random.Random(seed), Trace()

    def copy(self) -> Self:
        made = copy.copy(self)
        made._functions = {name: blocks.copy() for name, blocks in self._functions.items()}
        made._loops, made.trace = dict(self._loops), Trace(self.trace.insts)
        return made

    @property
    def mod(self) -> IRModule:
        module = self._module.clone()
        for name, blocks in self._functions.items():
            module[name] = blocks.function()
        return module

    def show(self, **_options: object) -> None:
        print(self.mod, self.trace, sep="\n")

    def seed(self, seed: int) -> None:
        self._random = random.Random(seed)

    # ---- Finding blocks and loops ----

    @_primitive
    def work_on(self, func_name: str) -> None:
        self._working_on = self._open(func_name)

    def _open(self, name: str | None) -> str:
        kernels = self._module._kernels
        name = name or self._working_on or (next(iter(kernels)) if len(kernels) == 1 else "main")
        if name not in kernels:
            raise InvalidValueError(
                f"there is no T.prim_func {name!r}; choose with work_on among {', '.join(map(repr, kernels))}"
            )
        if name not in self._functions:
            self._functions[name] = Blocks(kernels[name])
        return name

    def _block(self, block: _Block) -> tuple[Blocks, BlockRV]:
        if not isinstance(block, BlockRV | str):
            raise InvalidTypeError(f"expected a block, but got {type_name(block)}")
        handle = BlockRV(self._open(None), block) if isinstance(block, str) else block
        return self._functions[self._open(handle._function)], handle

    def _stage(self, block: _Block) -> tuple[Blocks, BlockRV, te.Tensor]:
        blocks, handle = self._block(block)
        return blocks, handle, blocks[handle._name]

    def _loop(self, loop: LoopRV) -> tuple[Blocks, Loop]:
        if not isinstance(loop, LoopRV) or loop not in self._loops:
            raise InvalidTypeError(f"expected a loop of this schedule, but got {type_name(loop)}")
        return self._functions[loop._function], self._loops[loop]

    def _handle(self, function: str, loop: Loop) -> LoopRV:
        self._loops[handle := LoopRV(function)] = loop
        return handle

    def _follow(self, blocks: Blocks, old: te.Tensor, new: te.Tensor) -> None:
        """Some loops have gone from one stage to another."""
        moved = set(blocks.stage(new).loops)
        for handle, (stage, leaf) in self._loops.items():
            if stage == old and leaf in moved:
                self._loops[handle] = Loop(new, leaf)

    @_primitive
    def get_block(self, name: str, func_name: str | None = None) -> BlockRV:
        blocks = self._functions[function := self._open(func_name)]
        if name != "root" and name not in blocks.stages:
            blocks[name]  # It raises.
        return BlockRV(function, name)

    get_sblock = get_block

    @_primitive
    def get_loops(self, block: _Block) -> Array[LoopRV]:
        blocks, handle = self._block(block)
        return Array(
            self._handle(handle._function, x)
            for x in ([] if handle._name == "root" else blocks.loops(handle._name))
        )

    def _blocks_where(self, block: _Block, holds: Callable[[Blocks, te.Tensor], bool]) -> Array[BlockRV]:
        blocks, handle = self._block(block)
        stages = map(te.Tensor, blocks.core.stages())
        return Array(
            BlockRV(handle._function, name)
            for x in stages
            if (name := blocks.name_of(x)) and holds(blocks, x)
        )

    @_primitive
    def get_child_blocks(self, block_or_loop: BlockRV | LoopRV) -> Array[BlockRV]:
        if isinstance(block_or_loop, BlockRV):
            return self._blocks_where(block_or_loop, lambda *_: block_or_loop._name == "root")
        loop, root = self._loop(block_or_loop)[1], BlockRV(block_or_loop._function, "root")
        return self._blocks_where(
            root, lambda blocks, x: not x._tensor.is_script() and loop in blocks.extents(x)
        )

    @_primitive
    def get_producers(self, block: _Block) -> Array[BlockRV]:
        blocks, _, stage = self._stage(block)
        return self._blocks_where(block, lambda _, x: x.op in [own.op for own in blocks.inputs(stage)])

    @_primitive
    def get_consumers(self, block: _Block) -> Array[BlockRV]:
        stage = self._stage(block)[2]
        return self._blocks_where(block, lambda blocks, x: stage.op in [own.op for own in blocks.inputs(x)])

    @_primitive
    def get_output_blocks(self, scope_block: _Block) -> Array[BlockRV]:
        return self._blocks_where(scope_block, lambda blocks, x: x in map(te.Tensor, blocks.core.outputs()))

    def _extent(self, loop: LoopRV) -> int | te.Expr:
        blocks, own = self._loop(loop)
        if own not in (extents := blocks.extents(own.stage)):
            raise InvalidValueError(f"{own.leaf} is no longer a loop")
        return extents[own]

    def get(self, rand_var_or_sref: BlockRV | LoopRV | int) -> Any:
        """A block shows its `name_hint`, and a loop its `extent`."""
        if isinstance(value := rand_var_or_sref, LoopRV):
            return SimpleNamespace(min=scalars.const(0), extent=scalars.from_dim(self._extent(value)))
        return SimpleNamespace(name_hint=value._name) if isinstance(value, BlockRV) else value

    # ---- Sampling ----

    @_primitive
    def sample_categorical(
        self, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None
    ) -> int:
        return self._random.choices(candidates, probs)[0] if decision is None else candidates[decision]

    @_primitive
    def sample_perfect_tile(
        self, loop: LoopRV, n: int, max_innermost_factor: int = 16, decision: Sequence[int] | None = None
    ) -> list[int]:
        if not isinstance(rest := self._extent(loop), int):
            return [-1] + [1] * (n - 1)
        factors: list[int] = []
        for most in [max_innermost_factor if max_innermost_factor > 0 else rest, *[rest] * n][: n - 1]:
            factors.insert(
                0, self._random.choice([x for x in range(1, min(most, rest) + 1) if rest % x == 0])
            )
            rest //= factors[0]
        return [rest, *factors] if decision is None else list(decision)

    # ---- Loops ----

    @_primitive
    def split(
        self,
        loop: LoopRV,
        factors: Sequence[scalars.SizeLike | None],
        preserve_unit_iters: bool = True,
        disable_predication: bool = False,
    ) -> Array[LoopRV]:
        (blocks, (tensor, rest)), extent = self._loop(loop), self._extent(loop)
        sizes: list[Any] = [None if x is None or x == -1 else operator.index(cast(int, x)) for x in factors]
        if sizes.count(None) > 1 or not sizes:
            raise InvalidValueError("split takes some factors, of which at most one is None")
        if None not in sizes and not (isinstance(extent, int) and math.prod(sizes) >= extent):
            raise InvalidValueError(f"the factors {sizes} do not cover the {extent} iterations of {rest}")
        free, stage = sizes.index(None) if None in sizes else 0, blocks.stage(tensor)
        outer, inner = [], []
        for size in reversed(sizes[free + 1 :]):
            rest, leaf = stage.split(rest, size)
            inner.append(leaf)
        for size in sizes[:free]:
            leaf, rest = stage.split(rest, nparts=size)
            outer.append(leaf)
        return Array(
            self._handle(loop._function, Loop(tensor, leaf)) for leaf in [*outer, rest, *reversed(inner)]
        )

    def _of_one_nest(self, handles: Sequence[LoopRV], action: str) -> tuple[Blocks, te.Tensor, list[te.Axis]]:
        if not handles:
            raise InvalidValueError(f"there are no loops to {action}")
        blocks, loops = self._loop(handles[0])[0], [self._loop(handle)[1] for handle in handles]
        if len({loop.stage for loop in loops}) > 1:
            names = ", ".join(repr(x.leaf) for x in loops)
            raise InvalidValueError(f"cannot {action} {names}, as they are not around the same blocks")
        return blocks, loops[0].stage, [loop.leaf for loop in loops]

    @_primitive
    def fuse(self, *loops: LoopRV, preserve_unit_iters: bool = True) -> LoopRV:
        blocks, tensor, leaves = self._of_one_nest(loops, "fuse")
        stage, shown = blocks.stage(tensor), {loop.leaf for loop in blocks.extents(tensor)}
        # A loop that runs once, and that TVM would not have, may lie between them.
        between = list(itertools.dropwhile(lambda x: x != leaves[0], stage.loops))
        stage.reorder(*sorted(between, key=lambda leaf: leaf in shown))
        return self._handle(loops[0]._function, Loop(tensor, stage.fuse(*leaves)))

    @_primitive
    def reorder(self, *ordered_loops: LoopRV) -> None:
        """The blocks stay where they are, as the loops change places around them."""
        blocks, tensor, leaves = self._of_one_nest(ordered_loops, "reorder")
        stage = blocks.stage(tensor)
        attached = [blocks.attached_at(Loop(tensor, leaf)) for leaf in stage.loops]
        stage.reorder(*leaves)
        for leaf, others in zip(stage.loops, attached, strict=True):
            for other in others:
                blocks.stage(other).compute_at(tensor, leaf)

    def _mark(self, loop: LoopRV, how: Callable[..., None], *args: object) -> None:
        blocks, (tensor, leaf) = self._loop(loop)
        how(blocks.stage(tensor), leaf, *args)

    @_primitive
    def parallel(self, loop: LoopRV) -> None:
        self._mark(loop, te.Stage.parallel)

    @_primitive
    def vectorize(self, loop: LoopRV) -> None:
        self._mark(loop, te.Stage.vectorize)

    @_primitive
    def unroll(self, loop: LoopRV) -> None:
        self._mark(loop, te.Stage.unroll)

    @_primitive
    def bind(self, loop: LoopRV, thread_axis: str) -> None:
        if thread_mark(thread_axis) != "serial":
            self._mark(loop, te.Stage.bind, thread_axis)

    # ---- Moving blocks ----

    @_primitive
    def compute_at(
        self, block: _Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        (blocks, _, tensor), (host, leaf) = self._stage(block), self._loop(loop)[1]
        blocks.stage(tensor).compute_at(host, leaf)
        blocks.core.restart(tensor._tensor)
        blocks.keep_unit_loops(tensor, preserve_unit_loops)

    @_primitive
    def reverse_compute_at(
        self, block: _Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        (blocks, _, tensor), (producer, leaf) = self._stage(block), self._loop(loop)[1]
        blocks.stage(tensor).reverse_compute_at(producer, leaf)
        blocks.keep_unit_loops(tensor, preserve_unit_loops)
        self._follow(blocks, producer, tensor)

    @_primitive
    def compute_inline(self, block: _Block) -> None:
        blocks, handle, tensor = self._stage(block)
        blocks.stage(tensor).compute_inline()
        del blocks.stages[handle._name]

    @_primitive
    def reverse_compute_inline(self, block: _Block) -> None:
        blocks, handle, tensor = self._stage(block)
        producer = te.Tensor(blocks.core.reverse_compute_inline(tensor._tensor))
        if name := blocks.name_of(producer):
            blocks.buffers[name] = blocks.buffer_of(tensor)
            blocks.stages[name] = blocks.stages.pop(handle._name)
        self._follow(blocks, producer, tensor)

    # ---- Adding blocks ----

    @_primitive
    def cache_read(
        self,
        block: _Block,
        read_buffer_index: int | str,
        storage_scope: str,
        consumer_blocks: Sequence[_Block] | None = None,
    ) -> BlockRV:
        blocks, handle, tensor = self._stage(block)
        sources = blocks.inputs(tensor)
        choices: dict[object, te.Tensor] = {
            **dict(enumerate(sources)),
            **{blocks.buffer_of(x): x for x in sources},
        }
        if (source := choices.get(read_buffer_index)) is None:
            names = ", ".join(map(blocks.buffer_of, sources))
            raise InvalidValueError(f"{handle._name!r} has no input {read_buffer_index!r}; it reads {names}")
        readers = [self._stage(x)[2] for x in consumer_blocks or ()] or [tensor]
        cache = te.Schedule._of(blocks.core).cache_read(source, core_scope(storage_scope), readers)
        if not source._tensor.is_placeholder() and (place := blocks.core.attachment(source._tensor)):
            blocks.core.compute_at(cache._tensor, *place)
        return BlockRV(handle._function, blocks.add(f"{blocks.buffer_of(source)}_{storage_scope}", cache))

    @_primitive
    def cache_write(
        self,
        block: _Block,
        write_buffer_index: int | str,
        storage_scope: str,
        consumer_blocks: Sequence[_Block] | None = None,
    ) -> BlockRV:
        blocks, handle, tensor = self._stage(block)
        buffer = blocks.buffer_of(tensor)
        if write_buffer_index not in (buffer, *range(len(tensor.op.outputs))):
            raise InvalidValueError(
                f"{handle._name!r} has no output {write_buffer_index!r}; it writes {buffer}"
            )
        work = te.Tensor(blocks.core.cache_write(tensor._tensor, core_scope(storage_scope), True)[0])
        self._follow(blocks, tensor, work)
        blocks.stages[handle._name], name = work, blocks.add(f"{buffer}_{storage_scope}", tensor)
        blocks.buffers |= {handle._name: name, name: buffer}
        blocks.keep_unit_loops(tensor, True)
        return BlockRV(handle._function, name)

    @_primitive
    def decompose_reduction(self, block: _Block, loop: LoopRV) -> BlockRV:
        (blocks, handle, tensor), place = self._stage(block), self._loop(loop)[1]
        if place not in (loops := blocks.loops(handle._name)):
            raise InvalidValueError(f"{place.leaf} is not a loop around {handle._name!r}")
        stage, inside = blocks.stage(tensor), loops[loops.index(place) :]
        if not stage.op.reduce_axis or any(
            x.stage == tensor and stage.reduces(x.leaf) for x in loops[: -len(inside)]
        ):
            raise InvalidValueError(f"{handle._name!r} has no reduction that lies wholly inside {place.leaf}")
        stage.decompose_reduction(place.leaf if place.stage == tensor else stage.loops[0])
        spatial = [x for x in inside if x.stage != tensor or not stage.reduces(x.leaf)]
        blocks.stages[f"{handle._name}_update"] = tensor
        return BlockRV(
            handle._function,
            blocks.add_start(f"{handle._name}_init", handle._name, loops.index(place), spatial),
        )

    @_primitive
    def rfactor(self, loop: LoopRV, factor_axis: int) -> BlockRV:
        blocks, (tensor, leaf) = self._loop(loop)
        order = [x.name for x in blocks.stage(tensor).loops]
        partial = items_of(te.Schedule._of(blocks.core).rfactor(tensor, leaf, factor_axis))[0]
        stage = blocks.stage(partial)
        if sorted(order) == sorted(x.name for x in stage.loops):
            stage.reorder(*sorted(stage.loops, key=lambda x: order.index(x.name)))
        if place := blocks.core.attachment(tensor._tensor):
            blocks.core.compute_at(partial._tensor, *place)
        self._loops[loop] = Loop(tensor, blocks.stage(tensor).loops[-1])
        return BlockRV(loop._function, blocks.add(f"{blocks.name_of(tensor)}_rf", partial))

    @_primitive
    def set_scope(self, block: _Block, buffer_index: int | str, storage_scope: str) -> None:
        blocks, _, tensor = self._stage(block)
        blocks.stage(tensor).set_scope(core_scope(storage_scope))

    def _hint(self, *_args: object, **_keywords: object) -> None:
        """These ask for speed alone, in ways that Ferrule decides for itself."""

    annotate = unannotate = storage_align = enter_postproc = _hint
