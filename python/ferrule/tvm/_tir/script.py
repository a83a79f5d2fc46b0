"""What TVMScript offers inside a `T.prim_func`."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from ferrule._errors import InvalidValueError, UnsupportedError
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._axes import Range
from ferrule.tvm._base import DataType, Node
from ferrule.tvm._containers import items_of
from ferrule.tvm._scalars import PrimExpr, ScalarLike, ShapeLike, SizeLike
from ferrule.tvm._tir import writer
from ferrule.tvm._tir.writer import Writer

# ruff: noqa: N801 - These are TVM's names.


@dataclass
class _Block:
    rest: contextlib.ExitStack  # What lasts until its end.
    firsts: list[PrimExpr] = field(
        default_factory=list
    )  # For each axis that it reduces over: is at its start.


class Function(Writer):
    """One that is being read."""

    def __init__(self) -> None:
        super().__init__()
        self.attrs: dict[str, object] = {}
        self.matched: dict[handle, writer.Buffer] = {}
        self.blocks: list[_Block] = []
        self.starts: dict[int, ScalarLike] = {}  # Of each loop, by the hash of its value.
        self.naming = "buffer"  # The name that the current statement assigns to.

    @property
    def innermost(self) -> _Block:
        if not self.blocks:
            raise InvalidValueError("this belongs inside a block")
        return self.blocks[-1]


# ---- Types ----


class Declared(scalars.Var):
    """A variable that takes the name which it is assigned to."""


class ScalarType(Node):
    """`T.float32` is an annotation, `T.float32(1)` a value, and `T.int32()` a new variable."""

    def __init__(self, dtype: str) -> None:
        self.dtype = DataType(dtype)

    def __call__(self, value: ScalarLike | str | None = None, is_size_var: bool = False) -> PrimExpr:
        if value is None:
            return Declared("v", self.dtype)
        if isinstance(value, str | int | float):
            return scalars.const(float(value) if isinstance(value, str) else value, self.dtype)
        return scalars.as_scalar(value).astype(self.dtype)


boolean, bfloat16 = ScalarType("bool"), ScalarType("bfloat16")
float16, float32, float64 = (ScalarType(f"float{bits}") for bits in (16, 32, 64))
int8, int16, int32, int64 = (ScalarType(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (ScalarType(f"uint{bits}") for bits in (8, 16, 32, 64))


class let:
    """`T.let[T.int32]` annotates a name that is set once."""

    def __class_getitem__(cls, type: ScalarType) -> ScalarType:
        return type


def var(dtype: DTypeLike) -> PrimExpr:
    return Declared("v", dtype)


class handle(Node):
    """A parameter that `match_buffer` describes."""

    def __init__(self, *_element: object) -> None:
        pass


class Buffer(Node):
    """The annotation of a parameter."""

    def __init__(self, shape: SizeLike | ShapeLike, dtype: DTypeLike = "float32", **layout: Any) -> None:
        self.named: Callable[[str], writer.Buffer] = functools.partial(
            writer.decl_buffer, shape, dtype, **layout
        )

    def __class_getitem__(cls, key: Any) -> "Buffer":
        return cls(*key) if isinstance(key, tuple) and key and isinstance(key[-1], str) else cls(key)


def match_buffer(
    param: handle, shape: SizeLike | ShapeLike = (), dtype: DTypeLike = "float32", **layout: Any
) -> writer.Buffer:
    if not isinstance(param, handle):
        raise UnsupportedError(
            "match_buffer of a part of a buffer is not offered by Ferrule; index the whole"
        )
    function = Function.current()
    if param in function.matched:
        raise InvalidValueError("that parameter already has a buffer")
    function.matched[param] = buffer = writer.decl_buffer(shape, dtype, function.naming, **layout)
    return buffer


def alloc_buffer(
    shape: SizeLike | ShapeLike, dtype: DTypeLike = "float32", *, scope: str = "global", **layout: Any
) -> writer.Buffer:
    writer.decl_buffer(shape, dtype, **layout)  # It refuses a layout that is not dense.
    function: Function = Function.current()
    return function.allocate(shape, dtype, function.naming, scope)


def func_attr(attrs: Mapping[str, object]) -> None:
    Function.current().attrs |= attrs


# ---- Loops ----


class Loop(NamedTuple):
    begin: ScalarLike
    end: ScalarLike
    mark: str = "serial"
    step: int = 1


def _loop_kind(mark: str) -> Callable[..., Loop]:
    def loop(
        start: ScalarLike,
        stop: ScalarLike | None = None,
        step: int | None = None,
        *,
        annotations: object = None,
    ) -> Loop:
        begin, end = (0, start) if stop is None else (start, stop)
        return Loop(begin, end, mark, 1 if step is None else int(step))

    return loop


serial, parallel, vectorized, unroll = map(_loop_kind, ("serial", "parallel", "vectorized", "unrolled"))


def thread_binding(
    start: ScalarLike, stop: Any = None, thread: str = "", *, annotations: object = None
) -> Loop:
    if isinstance(stop, str):
        stop, thread = None, stop
    return _loop_kind(writer.thread_mark(thread))(start, stop)


def grid(*extents: ScalarLike) -> list[Loop]:
    return [Loop(0, extent) for extent in extents]


# ---- Blocks ----


@contextlib.contextmanager
def block(name: str = "", no_realize: bool = False) -> Iterator[None]:
    function: Function = Function.current()
    outer, function.block = function.block, "" if name == "root" else name
    with contextlib.ExitStack() as rest:
        function.blocks.append(_Block(rest))
        yield
        function.blocks.pop()
    function.block = outer


class BlockAxis(PrimExpr):
    """It is the formula of the loops that it was bound to."""


class axis:
    @staticmethod
    def spatial(dom: Any, binding: ScalarLike, dtype: DTypeLike = "int32") -> BlockAxis:
        value = Function.current().let("axis", scalars.as_scalar(binding))
        return BlockAxis(value._value, value.dtype)

    @staticmethod
    def reduce(dom: Any, binding: ScalarLike, dtype: DTypeLike = "int32") -> BlockAxis:
        value, bounds = axis.spatial(dom, binding), dom if isinstance(dom, Range) else Range(*items_of(dom))
        Function.current().innermost.firsts.append(value.equal(bounds.min))
        return value

    S, R, scan, opaque = spatial, reduce, spatial, spatial

    @staticmethod
    def remap(
        kinds: str, bindings: Sequence[PrimExpr], dtype: DTypeLike = "int32"
    ) -> BlockAxis | list[BlockAxis]:
        starts = Function.current().starts
        loops = [hash(scalars.as_scalar(x)._value) for x in bindings]
        if len(kinds) != len(loops) or set(kinds) - set("SR") or not all(x in starts for x in loops):
            raise InvalidValueError("remap takes an S or an R for each of some loops' variables")
        axes = [
            (axis.reduce if kind == "R" else axis.spatial)((starts[loop], starts[loop]), value)
            for kind, loop, value in zip(kinds, loops, bindings, strict=True)
        ]
        return axes[0] if len(axes) == 1 else axes


def init() -> contextlib.AbstractContextManager[None]:
    function: Function = Function.current()
    return function.branch(functools.reduce(scalars.And, function.innermost.firsts, scalars.as_scalar(True)))


def where(predicate: ScalarLike) -> None:
    function: Function = Function.current()
    function.innermost.rest.enter_context(function.branch(predicate))


def hint(*_args: object, **_keywords: object) -> None:
    """For what the core works out by itself, such as the regions that a block reads."""


def evaluate(value: ScalarLike) -> None:
    """No expression has an effect."""
    scalars.as_scalar(value)
