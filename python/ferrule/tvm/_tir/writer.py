"""Buffers, and the statements that work on them. TVMScript and `ir_builder` both write through this."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from numpy.typing import DTypeLike

from ferrule import _core, te
from ferrule._errors import InvalidValueError, UnsupportedError
from ferrule.te._expr import known_value
from ferrule.te._steps import Kind, Recorder
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import DataType, Node, refuse_options
from ferrule.tvm._containers import items_of
from ferrule.tvm._scalars import PrimExpr, ScalarLike, ShapeLike, SizeLike
from ferrule.tvm._tensors import Tensor, placeholder


class Region(Node):
    """A slice of a buffer, as `T.reads` and `T.writes` take it."""


class Buffer(Node):
    """A dense array."""

    def __init__(self, tensor: Tensor, scope: str = "global") -> None:
        self._tensor, self._scope = tensor, scope
        self.name, self.shape, self.dtype = tensor.name, tensor.shape, tensor.dtype

    def scope(self) -> str:
        return self._scope

    def __getitem__(self, indices: Any) -> Any:
        positions = items_of(indices)
        return Region() if any(isinstance(x, slice) for x in positions) else self._tensor(*positions)

    def __setitem__(self, indices: Any, value: ScalarLike) -> None:
        Writer.current().store(self, self[indices], value)

    __iter__ = None

    def __repr__(self) -> str:
        return self.name


def decl_buffer(
    shape: SizeLike | ShapeLike,
    dtype: DTypeLike | None = None,
    name: str = "buffer",
    data: object = None,
    strides: Sequence[SizeLike] | None = None,
    elem_offset: SizeLike | None = None,
    scope: str = "global",
    **_alignments: object,
) -> Buffer:
    refuse_options(
        "a buffer", data=data is not None, strides=strides, elem_offset=elem_offset not in (None, 0)
    )
    return Buffer(placeholder(shape, dtype, name), scope)


def thread_mark(tag: str) -> str:
    """A virtual thread is an ordinary loop."""
    return "serial" if tag.startswith(("vthread", "cthread")) else te.thread_axis(tag).name


class Writer(Recorder):
    _entered: ClassVar[list["Writer"]] = []

    def __init__(self) -> None:
        super().__init__()
        self.block = ""  # The name of the stage that a store becomes.
        self.written: dict[Buffer, None] = {}
        self.buffers_of_blocks: dict[str, str] = {}
        self._shares_memory = self._binds_threads = False

    @classmethod
    def current(cls) -> Any:
        if not cls._entered or not isinstance(cls._entered[-1], cls):
            raise InvalidValueError("this belongs inside a T.prim_func")
        return cls._entered[-1]

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        self._entered.append(self)
        try:
            yield
        finally:
            self._entered.pop()

    def allocate(self, shape: SizeLike | ShapeLike, dtype: DTypeLike, name: str, scope: str) -> Buffer:
        self._shares_memory |= scope.startswith(("shared", "warp"))
        return Buffer(
            Tensor(self.array([scalars.to_size(x) for x in items_of(shape)], DataType(dtype), name)), scope
        )

    def store(self, buffer: Buffer, element: PrimExpr | Region, value: ScalarLike) -> None:
        if isinstance(element, Region):
            raise UnsupportedError("a store to a slice is not offered by Ferrule; write a T.vectorized loop")
        self.written[buffer], self.buffers_of_blocks[self.block] = None, buffer.name
        self.add(Kind.ASSIGN, element._value, scalars.as_scalar(value)._as(buffer.dtype), name=self.block)

    def local(self, name: str, value: PrimExpr) -> PrimExpr:
        """A variable that `assign` may change."""
        return PrimExpr(self.variable(name, value._as(value.dtype), value.dtype))

    def assign(self, variable: PrimExpr, value: ScalarLike) -> None:
        self.add(Kind.ASSIGN, variable._value, scalars.as_scalar(value)._as(variable.dtype))

    def let(self, name: str, value: PrimExpr) -> PrimExpr:
        """Computed now, if what it reads may change."""
        return (
            value
            if scalars._is_index(value) or isinstance(value, scalars.FloatImm)
            else self.local(name, value)
        )

    @contextlib.contextmanager
    def loop(
        self, name: str, begin: ScalarLike, end: ScalarLike, mark: str = "serial", step: int = 1
    ) -> Iterator[PrimExpr]:
        first, last = scalars.as_scalar(begin), scalars.as_scalar(end)
        if "int" not in (dtype := scalars.common_dtype(first.dtype, last.dtype)) or step < 1:
            raise InvalidValueError("a loop has integers for bounds, and a positive step")
        start = self.let("start", first)._value.astype("int64")
        index = te.Expr(
            _core.te.loop_variable(name, ((last._value.astype("int64") - start + step - 1) // step)._node)
        )
        self._binds_threads |= mark.startswith("threadIdx")
        with self.inside(self.add(Kind.LOOP, index, mark=mark).body):
            # Any arithmetic would fold the variable of a loop that runs once, and lose which axis it is.
            is_plain = step == 1 and known_value(start) == 0
            yield PrimExpr(
                index if is_plain else start + index * step, "int64" if dtype == "int64" else "int32"
            )

    def branch(
        self, condition: ScalarLike, kind: Kind = Kind.BRANCH
    ) -> contextlib.AbstractContextManager[None]:
        return self.inside(self.add(kind, scalars.as_scalar(condition)._as("bool")).body)

    def otherwise(self) -> contextlib.AbstractContextManager[None]:
        if not self.steps or self.steps[-1].kind != Kind.BRANCH:
            raise InvalidValueError("an else must follow an if")
        return self.inside(self.steps[-1].otherwise)

    def require_sequential(self) -> None:
        """For loops that will run as they are written, one iteration after another."""
        if self._shares_memory and self._binds_threads:
            raise UnsupportedError(
                "threads that exchange values through a shared buffer are not offered by Ferrule\n"
                "  hint: write the plain blocks, and add the buffer with cache_read and compute_at"
            )
