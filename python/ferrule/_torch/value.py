"""Tensors in a function under construction, so that converters read as formulas."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import torch

from ferrule import _core, ir
from ferrule._torch.sizes import Number, Size, kind_of
from ferrule._torch.tensors import numpy_dtype, torch_dtype


def _binary(op: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    return lambda a, b: a.like(b).call(op, a) if reflected else a.call(op, b)


class Value:
    """As `ops::Value` in ops/compose.h. A number beside one takes its dtype."""

    def __init__(self, builder: _core.Builder, atom: ir.Expr) -> None:
        self.builder, self.atom = builder, atom
        dtype, shape = builder.dtype_and_shape(atom)
        self.dtype: torch.dtype = torch_dtype(dtype)
        self.shape: tuple[Size, ...] = shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Size:
        return math.prod(self.shape)

    @property
    def type(self) -> ir.TensorType:
        return ir.TensorType(self.shape, numpy_dtype(self.dtype))

    def call(self, op: str, *others: Operand, **attrs: Any) -> Value:
        """Calls an operator, with this as its first operand."""
        atoms = [self.like(operand).atom for operand in (self, *others)]
        return Value(self.builder, self.builder.call(op, atoms, attrs))

    def call_for_several(self, op: str, *others: Value, **attrs: Any) -> list[Value]:
        """For an operator that gives a tuple."""
        results: Any = self.builder.call(op, [x.atom for x in (self, *others)], attrs)
        return [Value(self.builder, atom) for atom in results.items]

    def like(self, operand: Operand) -> Value:
        return operand if isinstance(operand, Value) else unrounded(self.builder, operand, self.dtype)

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", reflected=True)
    __floordiv__, __mod__ = _binary("floor_divide"), _binary("mod")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __and__, __or__, __matmul__ = _binary("and"), _binary("or"), _binary("matrix_product")
    equals, minimum, maximum = _binary("eq"), _binary("minimum"), _binary("maximum")

    def __neg__(self) -> Value:
        return self.call("neg")

    def __invert__(self) -> Value:
        return self.call("not")

    def __abs__(self) -> Value:
        return self.call("abs")

    def clamp(self, low: Operand, high: Operand) -> Value:
        return self.maximum(low).minimum(high)

    def cast(self, dtype: torch.dtype) -> Value:
        return self if dtype == self.dtype else self.call("cast", to=numpy_dtype(dtype))

    def declare(self, dtype: torch.dtype) -> Value:
        """Like `cast`, but from f32 to 16 bits it leaves the next operator the unrounded value."""
        is_narrower = dtype != self.dtype == working_dtype(dtype)
        return self.call("float.declare", to=numpy_dtype(dtype)) if is_narrower else self.cast(dtype)

    def reduce(self, combine: str, axes: Iterable[int]) -> Value:
        """Keeps the axes."""
        return self.call("reduce", combine=combine, axes=sorted(axes))

    def mean(self, axes: Iterable[int]) -> Value:
        """Keeps the axes."""
        return self.call("mean", axis=list(axes), keepdims=True)

    def axis(self, dim: int) -> int:
        """Counted from the front. PyTorch has checked the range."""
        return dim % max(self.rank, 1)

    def reshape(self, shape: Iterable[Size]) -> Value:
        sizes = tuple(shape)
        return self if sizes == self.shape else self.call("reshape", shape=sizes)

    def flatten(self) -> Value:
        return self.reshape([self.count])

    def at_least_1d(self) -> Value:
        return self if self.rank else self.flatten()

    def broadcast(self, shape: Iterable[Size]) -> Value:
        return self.call("broadcast", shape=list(shape))

    def transpose(self, order: Iterable[int]) -> Value:
        return self.call("transpose", order=list(order))

    def move_axis(self, source: int, destination: int) -> Value:
        order = list(range(self.rank))
        order.insert(self.axis(destination), order.pop(source))
        return self.transpose(order)

    def insert_axis(self, axis: int) -> Value:
        return self.call("expand_dims", axis=axis)

    def drop_axes(self, axes: Sequence[int]) -> Value:
        return self.reshape(size for axis, size in enumerate(self.shape) if axis not in axes)

    def along(self, axis: int, rank: int) -> Value:
        """A vector, laid along `axis` of a tensor of this rank."""
        return self.reshape(replaced([1] * rank, axis, self.count))

    def slice(self, axis: int, start: Size, size: Size, step: int = 1) -> Value:
        return self.call(
            "slice",
            starts=replaced([0] * self.rank, axis, start),
            sizes=replaced(self.shape, axis, size),
            steps=replaced([1] * self.rank, axis, step),
        )

    def pick(self, axis: int, index: Size) -> Value:
        """Drops the axis."""
        return self.slice(axis, index, 1).drop_axes([self.axis(axis)])

    def take(self, indices: Value, axis: int) -> Value:
        return self.call("take", indices, axis=axis)

    def positions(self, axis: int) -> Value:
        """Each element's position along `axis`, ready to broadcast."""
        return positions(self.builder, self.shape[axis]).along(axis, self.rank)


Operand: TypeAlias = Value | Number


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """PyTorch computes on 16-bit floats in float32."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def replaced(items: Iterable[Size], position: int, item: Size) -> list[Size]:
    result = list(items)
    result[position] = item
    return result


def inverse_order(order: Sequence[int]) -> list[int]:
    """The transpose that undoes this one."""
    return [order.index(axis) for axis in range(len(order))]


def scalar(builder: _core.Builder, number: Operand, dtype: torch.dtype) -> Value:
    if isinstance(number, Value):
        return number.cast(dtype)
    return Value(builder, builder.scalar(number, numpy_dtype(dtype)))


def unrounded(builder: _core.Builder, number: Operand, dtype: torch.dtype) -> Value:
    """A scalar to compute with. As a 16-bit float it keeps float32's precision, as any result does."""
    if isinstance(number, Value) and number.dtype == dtype:
        return number
    return scalar(builder, number, working_dtype(dtype)).declare(dtype)


def as_tensor(builder: _core.Builder, operand: Operand) -> Value:
    """A number keeps Python's precision."""
    if isinstance(operand, Value):
        return operand
    return scalar(builder, operand, {"b": torch.bool, "i": torch.int64, "f": torch.float64}[kind_of(operand)])


def positions(builder: _core.Builder, count: Size) -> Value:
    return Value(builder, builder.call("iota", [], {"shape": [count]}))


def where(condition: Value, a: Operand, b: Operand) -> Value:
    """One of `a` and `b` must be a tensor."""
    model = next(x for x in (a, b) if isinstance(x, Value))
    return condition.call("where", model.like(a), model.like(b))


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    return parts[0].call("concatenate", *parts[1:], axis=axis)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return parts[0].call("stack", *parts[1:], at=axis)
