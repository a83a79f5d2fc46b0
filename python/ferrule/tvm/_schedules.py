"""Schedules of tensor expressions."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from ferrule import te
from ferrule._arguments import as_list, type_name
from ferrule._errors import InvalidTypeError
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._axes import IterVar
from ferrule.tvm._base import Node, refuse_options
from ferrule.tvm._containers import Array, convert, items_of
from ferrule.tvm._scalars import PrimExpr, ScalarLike
from ferrule.tvm._tensors import ComputeOp, Operation, Tensor, tensors_of

Outputs: TypeAlias = Tensor | Operation | Sequence[Tensor | Operation]


def _core_of(target: object) -> Any:
    if isinstance(target, Array | list | tuple):
        return [_core_of(item) for item in target]
    if not isinstance(target, Tensor | Operation):
        raise InvalidTypeError(f"expected a tensor or an operation, but got {type_name(target)}")
    return target._tensor if isinstance(target, Tensor) else target._op


def _axis(loop: object) -> Any:
    return loop._axis if isinstance(loop, IterVar) else loop


def core_scope(scope: str) -> str:
    return "shared" if scope == "warp" or scope.startswith("shared") else scope or "global"


class Split(NamedTuple):
    parent: IterVar
    outer: IterVar
    inner: IterVar
    factor: PrimExpr | None
    nparts: PrimExpr | None


class Fuse(NamedTuple):
    outer: IterVar
    inner: IterVar
    fused: IterVar


class Stage(Node):
    """`relations` and `iter_var_attrs` record the calls that were made on it."""

    def __init__(self, stage: te.Stage) -> None:
        self._stage = stage
        self.relations: list[Split | Fuse] = []
        self.iter_var_attrs: dict[IterVar, SimpleNamespace] = {}
        self._body: Array[Any] | None = vars(self.origin_op).get("body")

    def _note(self, var: IterVar, **facts: object) -> None:
        blank = SimpleNamespace(iter_type=var.iter_type, bind_thread=None)
        vars(self.iter_var_attrs.setdefault(var, blank)).update(facts)

    @property
    def op(self) -> Operation:
        op = ComputeOp(self._stage.op)
        op.tag, op.attrs = self.origin_op.tag, self.origin_op.attrs
        if self._body is not None:
            op.body = self._body
        return op

    @property
    def origin_op(self) -> Operation:
        return Operation.of(te.Tensor(self._stage._tensor).op)

    def _loop(self, axis: te.Axis) -> IterVar:
        return IterVar(axis, IterVar.CommReduce if self._stage.reduces(axis) else IterVar.DataPar)

    @property
    def leaf_iter_vars(self) -> Array[IterVar]:
        return Array(map(self._loop, self._stage.loops))

    def split(
        self,
        parent: IterVar,
        factor: int | None = None,
        nparts: int | None = None,
        disable_predication: bool = False,
    ) -> tuple[IterVar, IterVar]:
        outer, inner = map(self._loop, self._stage.split(_axis(parent), factor, nparts))
        self.relations.append(Split(parent, outer, inner, convert(factor), convert(nparts)))
        return outer, inner

    def fuse(self, *args: IterVar) -> IterVar:
        if len(args) < 2:
            return self._loop(self._stage.fuse(*map(_axis, args)))
        outer, inner = self.fuse(*args[:-1]), args[-1]
        fused = self._loop(self._stage.fuse(_axis(outer), _axis(inner)))
        self.relations.append(Fuse(outer, inner, fused))
        return fused

    def reorder(self, *args: IterVar) -> None:
        self._stage.reorder(*map(_axis, args))

    def tile(self, x_parent: IterVar, y_parent: IterVar, x_factor: int, y_factor: int) -> tuple[IterVar, ...]:
        (x_outer, x_inner), (y_outer, y_inner) = (
            self.split(x_parent, x_factor),
            self.split(y_parent, y_factor),
        )
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    def vectorize(self, var: IterVar) -> None:
        self._stage.vectorize(_axis(var))
        self._note(var, iter_type=IterVar.Vectorized)

    def unroll(self, var: IterVar) -> None:
        self._stage.unroll(_axis(var))
        self._note(var, iter_type=IterVar.Unrolled)

    def parallel(self, var: IterVar) -> None:
        self._stage.parallel(_axis(var))
        self._note(var, iter_type=IterVar.Parallelized)

    def bind(self, ivar: IterVar, thread_ivar: IterVar) -> None:
        if not isinstance(thread_ivar, IterVar) or not thread_ivar.thread_tag:
            raise InvalidTypeError("a loop is bound to what thread_axis gives")
        if isinstance(thread_ivar._axis, te.ThreadAxis):
            self._stage.bind(_axis(ivar), thread_ivar._axis)
        self._note(ivar, bind_thread=thread_ivar)

    def set_store_predicate(self, predicate: ScalarLike) -> None:
        self._stage.set_store_predicate(scalars.as_scalar(predicate)._value)

    def set_scope(self, scope: str) -> None:
        self._stage.set_scope(core_scope(scope))

    def compute_at(self, parent: "Stage", scope: IterVar) -> None:
        self._stage.compute_at(parent._stage if isinstance(parent, Stage) else _core_of(parent), _axis(scope))

    def compute_inline(self) -> None:
        self._stage.compute_inline()

    def compute_root(self) -> None:
        self._stage.compute_root()

    def _hint(self, *_args: object, **_keywords: object) -> None:
        """These ask for speed alone, in ways that Ferrule decides for itself."""

    prefetch = storage_align = double_buffer = _hint

    def pragma(self, var: IterVar, pragma_type: str, pragma_value: object = None) -> None:
        """All but one are hints too."""
        refuse_options("pragma", debug_skip_region=pragma_type == "debug_skip_region")


class Schedule(Node):
    _tuning: bytes | None = None  # If set, the compiler schedules its plain stages, with this log.

    def __init__(self, ops: Outputs) -> None:
        self.outputs = Array(
            x.op if isinstance(x, Tensor) else x for x in (ops if isinstance(ops, Array) else as_list(ops))
        )
        self._schedule = te.create_schedule(_core_of(self.outputs))
        self._stages: dict[te.Operation, Stage] = {}
        # A scan runs as the core writes it, so the stages of its updates are only for show.
        updates = (vars(Operation.of(stage.op)).get("update") for stage in self._schedule.stages)
        self._cells = [te.create_schedule(_core_of(update)) for update in updates if update]

    def __getitem__(self, key: Tensor | Operation) -> Stage:
        target = _core_of(key)
        op = target.op if isinstance(target, te.Tensor) else target
        if self._cells:
            for schedule in (self._schedule, *self._cells):
                if any(stage.op == op for stage in schedule.stages):
                    return self._kept(schedule[target])
        return self._kept(self._schedule[target])

    def _kept(self, stage: te.Stage) -> Stage:
        return self._stages.setdefault(stage.op, Stage(stage))

    @property
    def stages(self) -> Array[Stage]:
        return Array(map(self._kept, self._schedule.stages))

    def normalize(self) -> "Schedule":
        return self

    def cache_read(self, tensor: Tensor, scope: str, readers: Outputs) -> Tensor:
        cache = Tensor(self._schedule.cache_read(_core_of(tensor), core_scope(scope), _core_of(readers)))
        for reader in items_of(readers):
            self[reader]._body = None  # Only the core knows what it has become.
        return cache

    def cache_write(self, tensor: Tensor | Sequence[Tensor], scope: str) -> Any:
        caches = tensors_of(self._schedule.cache_write(_core_of(tensor), core_scope(scope)))
        stage = self[items_of(tensor)[0]]
        stage._body = Array(cache(*stage.op.axis) for cache in as_list(caches))
        return caches

    def rfactor(self, tensor: Tensor, axis: IterVar, factor_axis: int = 0) -> Any:
        parts = tensors_of(self._schedule.rfactor(_core_of(tensor), _axis(axis), factor_axis))
        if (stage := self[tensor])._body is not None:
            index, over = list(stage.op.axis), stage.op.reduce_axis
            index.insert(factor_axis % (len(index) + 1), over[0])
            stage._body = Array(as_list(stage._body[0]._reducer([x(*index) for x in as_list(parts)], over)))
        return parts


def create_schedule(ops: Outputs) -> Schedule:
    return Schedule(ops)


def AutoInlineInjective(sch: Schedule) -> None:  # noqa: N802 - TVM's name.
    for stage in sch.stages:
        if stage.op not in sch.outputs and stage.op.axis and not stage.op.reduce_axis:
            stage.compute_inline()
