"""Schedules: how the loops of a computation run. None changes a result, beyond the order of a reduction."""

import functools
from collections.abc import Sequence
from typing import Any

from ferrule import _core
from ferrule._arguments import as_integer, as_text, type_name
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.te._expr import Axis, Expr, as_node
from ferrule.te._tensor import Operation, Tensor, one_or_all


class ThreadAxis(Expr):
    """An axis of a GPU's grid. As an expression, in a store predicate, it is a thread's position along it."""

    def __init__(self, name: str) -> None:
        super().__init__(_core.te.coordinate(as_text(name, "a thread axis")))
        self.name = name

    @property
    def var(self) -> Expr:
        return self


def thread_axis(name: str) -> ThreadAxis:
    """`blockIdx.x`, `threadIdx.x`, and the same with y and z."""
    return ThreadAxis(name)


def _named(target: object) -> _core.te.Tensor:
    if not isinstance(target, Tensor | Operation | Stage):
        raise InvalidTypeError(f"a stage is named by its tensor or its op, not by a {type_name(target)}")
    return target._tensor


def _all_named(targets: object) -> list[_core.te.Tensor]:
    return [_named(target) for target in (targets if isinstance(targets, Sequence) else [targets])]


def _leaf(axis: object) -> _core.Scalar:
    if not isinstance(axis, Axis):
        raise InvalidTypeError(f"a loop is named by an axis, such as op.axis[0], not by a {type_name(axis)}")
    return axis._variable


class Stage:
    """The loops of one operation in a schedule: `schedule[tensor]`."""

    def __init__(self, schedule: _core.te.Schedule, tensor: _core.te.Tensor) -> None:
        schedule.leaves(tensor)
        self._schedule, self._tensor = schedule, tensor

    @property
    def op(self) -> Operation:
        return Operation(self._tensor, self._schedule)

    @property
    def loops(self) -> tuple[Axis, ...]:
        """From the outermost in."""
        return tuple(map(Axis, self._schedule.leaves(self._tensor)))

    def reduces(self, axis: Axis) -> bool:
        """Whether the axis comes from a reduction's."""
        return self._schedule.reduces(self._tensor, _leaf(axis))

    def split(self, axis: Axis, factor: int | None = None, nparts: int | None = None) -> tuple[Axis, Axis]:
        """Two loops, with `factor` iterations in the inner or `nparts` in the outer. It need not divide."""
        if (factor is None) == (nparts is None):
            raise InvalidValueError("split takes either a factor or nparts")
        size = as_integer(factor, "factor", 1) if nparts is None else as_integer(nparts, "nparts", 1)
        outer, inner = self._schedule.split(self._tensor, _leaf(axis), size, nparts is not None)
        return Axis(outer), Axis(inner)

    def fuse(self, *axes: Axis) -> Axis:
        """One loop for several that lie directly inside each other."""
        if not axes:
            raise InvalidValueError("fuse needs an axis")
        return Axis(functools.reduce(functools.partial(self._schedule.fuse, self._tensor), map(_leaf, axes)))

    def reorder(self, *axes: Axis) -> None:
        """Puts these loops in this order, in the places that they hold among the rest."""
        self._schedule.reorder(self._tensor, [_leaf(axis) for axis in axes])

    def tile(self, x: Axis, y: Axis, x_factor: int, y_factor: int) -> tuple[Axis, Axis, Axis, Axis]:
        """Splits both, and gives the loops in their new order: outer x, outer y, inner x, inner y."""
        (x_outer, x_inner), (y_outer, y_inner) = self.split(x, x_factor), self.split(y, y_factor)
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    def vectorize(self, axis: Axis) -> None:
        self._schedule.vectorize(self._tensor, _leaf(axis))

    def unroll(self, axis: Axis) -> None:
        self._schedule.unroll(self._tensor, _leaf(axis))

    def parallel(self, axis: Axis) -> None:
        self._schedule.parallel(self._tensor, _leaf(axis))

    def bind(self, axis: Axis, thread: ThreadAxis | str) -> None:
        """Gives each iteration to a block or a thread of a GPU. Threads may also share a reduction."""
        name = thread.name if isinstance(thread, ThreadAxis) else as_text(thread, "a thread axis")
        self._schedule.bind(self._tensor, _leaf(axis), name)

    def set_store_predicate(self, predicate: Any) -> None:
        """Which of the threads that reduced together store the result. By default the first does."""
        self._schedule.set_store_predicate(self._tensor, as_node(predicate))

    def compute_at(self, consumer: "Stage | Tensor | Operation", axis: Axis) -> None:
        """Computes, in each iteration of the consumer's loop, just the part that is then needed."""
        self._schedule.compute_at(self._tensor, _named(consumer), _leaf(axis))

    def reverse_compute_at(self, producer: "Stage | Tensor | Operation", axis: Axis) -> None:
        """Takes over the producer's loops down to `axis`, and uses each part as it is computed."""
        self._schedule.reverse_compute_at(self._tensor, _named(producer), _leaf(axis))

    def reverse_compute_inline(self) -> None:
        """Takes over all the loops of the stage that it reads, which is inlined."""
        self._schedule.reverse_compute_inline(self._tensor)

    def decompose_reduction(self, axis: Axis) -> None:
        """Gives the totals their first values in a pass of their own, just outside that loop."""
        self._schedule.decompose_reduction(self._tensor, _leaf(axis))

    def compute_inline(self) -> None:
        self._schedule.compute_inline(self._tensor)

    def compute_root(self) -> None:
        """Computes all of it first, in a kernel of its own. That is how each stage starts."""
        self._schedule.compute_root(self._tensor)

    def set_scope(self, scope: str) -> None:
        """With "shared", an attached stage lies in a GPU's shared memory, and otherwise in each thread's."""
        self._schedule.set_scope(self._tensor, as_text(scope, "a scope"))

    def __repr__(self) -> str:
        return f"<te.Stage {self.op.name} over {list(self.loops)}>"


class Schedule:
    """A stage for each operation that the outputs need."""

    def __init__(self, outputs: Any) -> None:
        listed = outputs if isinstance(outputs, Sequence) else [outputs]
        tensors = [t for x in listed for t in (x.outputs if isinstance(x, Operation) else [x])]
        self._schedule = _core.te.Schedule(_all_named(tensors))

    @classmethod
    def _of(cls, schedule: _core.te.Schedule) -> "Schedule":
        made = cls([])
        made._schedule = schedule
        return made

    @property
    def stages(self) -> tuple[Stage, ...]:
        """Producers come before their consumers."""
        return tuple(Stage(self._schedule, tensor) for tensor in self._schedule.stages())

    def __getitem__(self, target: Tensor | Operation | str) -> Stage:
        """A name stands for the last stage that has it."""
        if isinstance(target, str):
            if target not in (named := {stage.op.name: stage for stage in self.stages}):
                raise InvalidValueError(
                    f"there is no stage {target!r}; there are {', '.join(map(repr, named))}"
                )
            return named[target]
        return Stage(self._schedule, _named(target))

    def cache_read(self, tensor: Tensor, scope: str, readers: Any) -> Tensor:
        """Adds a stage that copies `tensor`. The readers then read the copy."""
        return Tensor(
            self._schedule.cache_read(_named(tensor), as_text(scope, "a scope"), _all_named(readers))
        )

    def cache_write(self, tensor: Tensor | Sequence[Tensor], scope: str) -> Any:
        """Adds a stage that does the work of `tensor`, whose own stage then only copies."""
        stages = {x.siblings()[0].identity(): x for x in _all_named(tensor)}
        if len(stages) != 1:
            raise InvalidValueError("cache_write takes the outputs of one operation")
        return one_or_all(self._schedule.cache_write(stages.popitem()[1], as_text(scope, "a scope"), False))

    def rfactor(self, tensor: Tensor, axis: Axis, factor_axis: int = 0) -> Any:
        """Adds a stage of partial results, one for each value of the reduction's loop `axis`.

        That becomes their axis number `factor_axis`, and the stage of `tensor` then only merges them.
        """
        position = as_integer(factor_axis, "factor_axis", -(2**31))
        return one_or_all(self._schedule.rfactor(_named(tensor), _leaf(axis), position))


def create_schedule(outputs: Any) -> Schedule:
    """Plain loops for a tensor or an op, or for a list of them."""
    return Schedule(outputs)
