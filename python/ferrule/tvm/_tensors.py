"""Tensor expressions."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

from ferrule import te
from ferrule._arguments import as_list
from ferrule._errors import InvalidValueError
from ferrule.tvm import _intrinsics as intrinsics
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import Array, DataType, Map, Node


def _items(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Array) else as_list(values)


class Range(Node):
    def __init__(self, begin: Any, end: Any = None, span: Any = None) -> None:
        self.min, last = map(scalars.as_scalar, (0, begin) if end is None else (begin, end))
        self.extent = last if end is None else intrinsics.simplify(last - self.min)

    @staticmethod
    def from_min_extent(min_value: Any, extent: Any, span: Any = None) -> "Range":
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


def reduce_axis(dom: Any, name: str = "rv", thread_tag: str = "", span: Any = None) -> IterVar:
    bounds = dom if isinstance(dom, Range) else Range(*_items(dom))
    start = bounds.min._value
    return IterVar(te.reduce_axis((start, start + bounds.extent._value), name), IterVar.CommReduce, bounds)


def thread_axis(dom: Any = None, tag: str = "", name: str = "", span: Any = None) -> IterVar:
    if isinstance(dom, str):
        dom, tag = None, dom
    if not tag:
        raise InvalidValueError("a thread axis needs a tag, such as threadIdx.x")
    # A virtual thread is an ordinary loop.
    axis = te.var(tag) if tag.startswith(("vthread", "cthread")) else te.thread_axis(tag)
    return IterVar(axis, IterVar.ThreadIndex, dom if isinstance(dom, Range | None) else Range(*dom), tag)


def _through_topi(name: str, reflected: bool = False) -> Any:
    def method(*operands: Any) -> Any:
        from ferrule.tvm._topi import math  # It is written with tensors.

        if operands[0].ndim == 0 and isinstance(operands[-1], scalars.PrimExpr):  # It is inside a formula.
            operands = (operands[0](), operands[1])
        return getattr(math, name)(*(operands[::-1] if reflected else operands))

    return method


class Tensor(Node):
    __array_ufunc__ = None

    def __init__(self, tensor: te.Tensor) -> None:
        self._tensor, self.dtype, self.ndim = tensor, DataType(tensor.dtype), tensor.ndim
        self.op = Operation.of(tensor.op)

    @functools.cached_property
    def shape(self) -> Array:
        return Array(map(scalars.from_dim, self._tensor.shape))

    @property
    def name(self) -> str:
        return str(self.op.name if self.op.num_outputs == 1 else f"{self.op.name}.v{self.value_index}")

    @property
    def value_index(self) -> int:
        return self._tensor.op.outputs.index(self._tensor)

    def __call__(self, *indices: Any) -> scalars.PrimExpr:
        if len(indices) != self.ndim:
            raise InvalidValueError(f"{self.name} has {self.ndim} axes, but is given {len(indices)} indices")
        return scalars.PrimExpr(self._tensor[tuple(scalars.as_scalar(index)._value for index in indices)])

    def __getitem__(self, indices: Any) -> Any:
        positions = _items(indices)
        return TensorSlice(self, positions) if len(positions) < self.ndim else self(*positions)

    __iter__ = None

    def _as_scalar(self) -> scalars.PrimExpr:
        return self()

    __add__, __radd__ = _through_topi("add"), _through_topi("add", reflected=True)
    __sub__, __rsub__ = _through_topi("subtract"), _through_topi("subtract", reflected=True)
    __mul__, __rmul__ = _through_topi("multiply"), _through_topi("multiply", reflected=True)
    __truediv__, __rtruediv__ = _through_topi("divide"), _through_topi("divide", reflected=True)
    __neg__, astype = _through_topi("negative"), _through_topi("cast")

    def _identity(self) -> object:
        return self._tensor

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, op.name={self.op.name})"


class TensorSlice(Node):
    """A tensor with its first indices given."""

    def __init__(self, tensor: Tensor, indices: list[Any]) -> None:
        self.tensor, self.indices, self.dtype = tensor, indices, tensor.dtype

    def __getitem__(self, indices: Any) -> Any:
        return self.tensor[(*self.indices, *_items(indices))]


class Operation(Node):
    """`body`, `tag` and `attrs` are as they were given, and a stage's `op` has none."""

    _written: ClassVar[weakref.WeakValueDictionary[int, "Operation"]] = weakref.WeakValueDictionary()

    def __init__(self, op: te.Operation) -> None:
        self._op, self.name, self.num_outputs, self.tag, self.attrs = op, op.name, len(op.outputs), "", Map()

    @classmethod
    def of(cls, op: te.Operation) -> "Operation":
        kind = PlaceholderOp if op._tensor.is_placeholder() else ComputeOp
        return cls._written.setdefault(hash(op), kind(op))

    def output(self, index: int) -> Tensor:
        return Tensor(self._op.outputs[index])

    @functools.cached_property
    def input_tensors(self) -> Array:
        return Array(map(Tensor, self._op.input_tensors))

    def _identity(self) -> object:
        return self._op


class PlaceholderOp(Operation):
    pass


class ComputeOp(Operation):
    body: Array

    @functools.cached_property
    def axis(self) -> Array:
        return Array(IterVar(axis, IterVar.DataPar) for axis in self._op.axis)

    @functools.cached_property
    def reduce_axis(self) -> Array:
        return Array(IterVar(axis, IterVar.CommReduce) for axis in self._op.reduce_axis)


def tensors_of(result: Any) -> Any:
    """For one tensor of the core, or a tuple of them."""
    return tuple(map(Tensor, result)) if isinstance(result, tuple) else Tensor(result)


def _sizes(shape: Any) -> list[Any]:
    return [scalars.to_size(size) for size in _items(shape)]


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    return Tensor(te.placeholder(_sizes(shape), DataType(dtype or "float32"), name))


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Any = None,
    varargs_names: Any = None,
) -> Any:
    body: list[Any] = []

    @functools.wraps(fcompute)
    def element(*axes: te.Axis) -> list[Any]:
        result = fcompute(*(scalars.Var(axis.name, value=axis) for axis in axes))
        body.extend(x if isinstance(x, intrinsics.Reduce) else scalars.as_scalar(x) for x in _items(result))
        return [x._value if isinstance(x, intrinsics.Reduce) else x._as(x.dtype) for x in body]

    result = tensors_of(te.compute(_sizes(shape), element, name))
    op = as_list(result)[0].op
    op.body, op.tag, op.attrs = Array(body), tag or tag_scope._current, Map(attrs)
    op._inputs = op.input_tensors  # They keep what they were given for as long as this lives.
    return result


class tag_scope:  # noqa: N801 - TVM's name.
    """Tags the computations in a `with` block or a decorated function."""

    _current = ""

    def __init__(self, tag: str) -> None:
        self._tag, self._outer = tag, ""

    def __enter__(self) -> None:
        self._outer, tag_scope._current = tag_scope._current, self._tag

    def __exit__(self, *_: object) -> None:
        tag_scope._current = self._outer

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def tagged(*args: Any, **keywords: Any) -> Any:
            with tag_scope(self._tag):
                return function(*args, **keywords)

        return tagged
