"""`ir_builder`, and the stages that are written with it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike

from ferrule import _core, te
from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ferrule.te._evaluate import table
from ferrule.te._steps import Kind
from ferrule.te._tensor import one_or_all
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._axes import IterVar
from ferrule.tvm._base import Node
from ferrule.tvm._containers import Array, items_of
from ferrule.tvm._packed import CALLER, Slot, describe
from ferrule.tvm._scalars import PrimExpr, ScalarLike, ShapeLike, SizeLike
from ferrule.tvm._tensors import Tensor, tensors_of
from ferrule.tvm._tir.writer import Buffer, Writer

_MARKS = {"serial": "serial", "parallel": "parallel", "vectorize": "vectorized", "unroll": "unrolled"}


class BufferVar(Node):
    """A buffer that also takes one index, into its elements in row-major order."""

    def __init__(self, writer: Writer, buffer: Buffer) -> None:
        self._writer, self._buffer, self.dtype = writer, buffer, buffer.dtype

    def __getitem__(self, index: Any) -> Any:
        positions, shape = items_of(index), self._buffer.shape
        if len(positions) == 1:
            for size in reversed(list(shape)[1:]):
                positions[:1] = positions[0] // size, positions[0] % size
        return self._buffer[positions if shape else ()]

    def __setitem__(self, index: Any, value: ScalarLike) -> None:
        self._writer.store(self._buffer, self[index], value)

    __iter__ = None


class Stmt(Node):
    def __init__(self, writer: Writer) -> None:
        self._writer = writer


class IRBuilder(Node):
    def __init__(self) -> None:
        self._writer = Writer()
        self._scopes = [contextlib.ExitStack()]  # Each has what lasts until its end.
        self._threads: list[str] = []

    def buffer_ptr(self, buf: Buffer) -> BufferVar:
        return BufferVar(self._writer, buf)

    def allocate(
        self,
        dtype: DTypeLike,
        shape: SizeLike | ShapeLike,
        name: str = "buf",
        axis_separators: object = None,
        scope: str = "",
    ) -> BufferVar:
        return self.buffer_ptr(self._writer.allocate(shape, dtype, name, scope or "global"))

    def let(self, var_name: str, value: ScalarLike) -> PrimExpr:
        return self._writer.let(var_name, scalars.as_scalar(value))

    @contextlib.contextmanager
    def _scope(self, opened: contextlib.AbstractContextManager[Any]) -> Iterator[Any]:
        with opened as value, contextlib.ExitStack() as rest:
            self._scopes.append(rest)
            yield value
            self._scopes.pop()

    def new_scope(self) -> contextlib.AbstractContextManager[None]:
        return self._scope(contextlib.nullcontext())

    def for_range(
        self,
        begin: ScalarLike,
        end: ScalarLike,
        name: str = "i",
        dtype: DTypeLike = "int32",
        kind: str = "serial",
    ) -> contextlib.AbstractContextManager[PrimExpr]:
        if kind not in _MARKS:
            raise InvalidValueError(f"there is no kind of loop {kind!r}; there are {', '.join(_MARKS)}")
        return self._scope(self._writer.loop(name, begin, end, _MARKS[kind]))

    def while_loop(self, condition: ScalarLike) -> contextlib.AbstractContextManager[None]:
        return self._scope(self._writer.branch(condition, Kind.WHILE))

    def if_scope(self, cond: ScalarLike) -> contextlib.AbstractContextManager[None]:
        return self._scope(self._writer.branch(cond))

    def else_scope(self) -> contextlib.AbstractContextManager[None]:
        return self._scope(self._writer.otherwise())

    def scope_attr(self, node: object, attr_key: str, value: Any) -> None:
        """A thread's extent makes a loop of the rest of the scope."""
        if (
            attr_key != "thread_extent"
            or not isinstance(node, IterVar)
            or not isinstance(node._axis, te.ThreadAxis)
        ):
            raise UnsupportedError(
                f"scope_attr: {attr_key!r} is not offered by Ferrule, except for blocks and threads"
            )
        if node.thread_tag in self._threads:
            raise InvalidValueError(f"{node.thread_tag} already has an extent here")
        self._threads.append(node.thread_tag)
        self._scopes[-1].callback(self._threads.pop)
        position = self._scopes[-1].enter_context(
            self._writer.loop(node.thread_tag, 0, value, node.thread_tag)
        )
        self._writer.add(Kind.DECLARE, node._value)
        self._writer.add(Kind.ASSIGN, node._value, position._value)

    def likely(self, expr: ScalarLike) -> ScalarLike:
        return expr

    def emit(self, stmt: Stmt) -> None:
        if not isinstance(stmt, Stmt):
            raise UnsupportedError(f"emit takes what another builder's get gives, not a {type_name(stmt)}")
        stmt._writer.require_sequential()
        self._writer.steps += stmt._writer.steps
        self._writer.written |= stmt._writer.written

    def get(self) -> Stmt:
        self._scopes[0].close()
        return Stmt(self._writer)


class PackedCall(Node):
    """A call of a registered function. It can be the whole body of an `extern`."""

    def __init__(self, name: str, *args: object, span: object = None) -> None:
        self._name, self._args = name, args

    def _stage(self, name: str, inputs: list[Buffer], outputs: list[Buffer]) -> Any:
        buffers = [*inputs, *outputs]
        args = [Slot(buffers.index(x)) if isinstance(x, Buffer) else x for x in self._args]
        description = table(*describe(self._name, args, range(len(inputs), len(buffers))))
        operands, results = ([x._tensor._tensor for x in side] for side in (inputs, outputs))
        empty = [te.compute(x.shape, lambda *_, x=x: te.const(0, x.dtype), "zeros") for x in results]
        return te.call_function(CALLER, description, *operands, *empty, like=results, name=name)


def create() -> IRBuilder:
    return IRBuilder()


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[Buffer], list[Buffer]], object],
    name: str = "extern",
    dtype: DTypeLike | Sequence[DTypeLike] | None = None,
    in_buffers: object = None,
    out_buffers: Buffer | Sequence[Buffer] | None = None,
    tag: str = "",
    attrs: Mapping[str, object] | None = None,
) -> Any:
    """All buffers are dense, so `in_buffers` adds nothing, and `out_buffers` only says the dtypes."""
    several = isinstance(shape, list | tuple) and bool(shape) and isinstance(shape[0], list | tuple | Array)
    shapes = list(shape) if several else [shape]
    if out_buffers is not None:
        dtype = [buffer.dtype for buffer in items_of(out_buffers)]
    if dtype is None and len({x.dtype for x in inputs}) != 1:
        raise InvalidValueError(f"{name!r} needs a dtype, as its inputs do not have just one")
    dtypes = items_of(inputs[0].dtype if dtype is None else dtype)
    writer = Writer()
    outputs = [writer.allocate(own, dtypes[i % len(dtypes)], name, "global") for i, own in enumerate(shapes)]
    operands = [Buffer(x) for x in inputs]
    body = fcompute(operands, outputs)
    if isinstance(body, PackedCall):
        made = tensors_of(body._stage(name, operands, outputs))
    elif isinstance(body, Stmt):
        if changed := [x for x in operands if x in body._writer.written]:
            raise UnsupportedError(
                f"{name!r} writes to its input {changed[0]}, which is not offered by Ferrule"
            )
        body._writer.require_sequential()
        results = [x._tensor._tensor._tensor for x in outputs]
        made = tensors_of(one_or_all(_core.te.script(name, writer.steps + body._writer.steps, results)))
    else:
        raise InvalidTypeError(
            f"{name!r} needs a builder's statements or a call_packed, not a {type_name(body)}"
        )
    return list(made) if isinstance(made, tuple) else made
