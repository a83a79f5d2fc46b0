"""The loops of tensor expressions, and their ranges."""

from typing import Any

from ferrule import te
from ferrule._errors import InvalidValueError
from ferrule.tvm import _intrinsics as intrinsics
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import Node, Span
from ferrule.tvm._containers import items_of
from ferrule.tvm._scalars import ScalarLike, ShapeLike, SizeLike


class Range(Node):
    def __init__(self, begin: ScalarLike, end: ScalarLike | None = None, span: Span | None = None) -> None:
        self.min, last = map(scalars.as_scalar, (0, begin) if end is None else (begin, end))
        self.extent = last if end is None else intrinsics.simplify(last - self.min)

    @staticmethod
    def from_min_extent(min_value: SizeLike, extent: SizeLike, span: Span | None = None) -> "Range":
        return Range(min_value, min_value + extent)

    make_by_min_extent = from_min_extent


class IterVar(scalars.PrimExpr):
    """A loop, or an axis of a GPU's grid. In a formula it is its variable."""

    DataPar, ThreadIndex, CommReduce, Ordered, DimInfo, Unrolled, Vectorized, Parallelized = range(8)
    dom: Range | None = None

    def __init__(self, axis: Any, iter_type: int, dom: Range | None = None, thread_tag: str = "") -> None:
        super().__init__(axis, "int32")
        self._axis, self.iter_type, self.thread_tag = axis, iter_type, thread_tag
        self.dom = Range(scalars.from_dim(axis.extent)) if dom is None and isinstance(axis, te.Axis) else dom
        self.var = scalars.Var(thread_tag or axis.name, value=axis)

    def _identity(self) -> object:
        return "axis", hash(self._axis)


def reduce_axis(
    dom: Range | SizeLike | ShapeLike, name: str = "rv", thread_tag: str = "", span: Span | None = None
) -> IterVar:
    bounds = dom if isinstance(dom, Range) else Range(*items_of(dom))
    start = bounds.min._value
    return IterVar(te.reduce_axis((start, start + bounds.extent._value), name), IterVar.CommReduce, bounds)


def thread_axis(
    dom: Range | tuple[SizeLike, SizeLike] | str | None = None,
    tag: str = "",
    name: str = "",
    span: Span | None = None,
) -> IterVar:
    if isinstance(dom, str):
        return thread_axis(None, dom)
    if not tag:
        raise InvalidValueError("a thread axis needs a tag, such as threadIdx.x")
    # A virtual thread is an ordinary loop.
    axis = te.var(tag) if tag.startswith(("vthread", "cthread")) else te.thread_axis(tag)
    return IterVar(axis, IterVar.ThreadIndex, dom if isinstance(dom, Range | None) else Range(*dom), tag)
