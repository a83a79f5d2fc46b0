"""Operators that address a tensor's memory, which is taken to lie as it did when it was traced."""

import math
from collections.abc import Sequence

import torch

from ferrule._errors import UnsupportedError
from ferrule._torch.node import Converters, Node
from ferrule._torch.ops.indexing import from_front
from ferrule._torch.sizes import Size
from ferrule._torch.value import Value, inverse_order
from ferrule._torch.views import viewed_chain


def _storage(n: Node, owner: torch.fx.Node) -> tuple[Value, list[int], Size]:
    """A tensor with its axes in the order of PyTorch's memory, that order, and the offset of its start."""
    x, traced = n.values[owner], owner.meta["val"]
    if not isinstance(x, Value):
        raise UnsupportedError("a view of a complex tensor is not supported")
    strides = [n.symbols.size(stride) for stride in traced.stride()]
    order = [axis for axis in range(x.rank) if x.shape[axis] == 1]
    while len(order) < x.rank:
        wanted = math.prod(x.shape[axis] for axis in order)
        outer = [axis for axis in range(x.rank) if axis not in order and strides[axis] == wanted]
        if not outer:
            raise UnsupportedError("a tensor with gaps or overlaps in its memory is not supported")
        order.insert(0, outer[0])
    return x.transpose(order), order, _offset(n, traced)


def _offset(n: Node, traced: torch.Tensor) -> Size:
    offset = n.symbols.size(traced.storage_offset())
    if offset is None:
        raise UnsupportedError("a tensor's offset does not follow from the sizes of the inputs")
    return offset


def _strided_places(
    n: Node, memory: Value, shape: Sequence[Size], strides: Sequence[Size], offset: Size
) -> Value:
    places = n.scalar(offset, torch.int64)
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        places = places + n.positions(size).along(axis, len(shape)) * stride
    return from_front(places, memory.count)


def _as_strided(
    n: Node, x: Value, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None
) -> Value:
    """It reads the memory of the tensor that `x` is a view of."""
    if 0 in shape:
        return n.full(shape, 0)
    operand = n.source.args[0]
    memory, _, start = _storage(n, viewed_chain(operand)[-1])
    if memory.dtype != x.dtype:
        raise UnsupportedError("a view with another dtype is not supported")
    offset = _offset(n, operand.meta["val"]) if offset is None else offset
    return memory.flatten().take(_strided_places(n, memory, shape, strides, offset - start), 0)


def _as_strided_scatter(
    n: Node, x: Value, source: Value, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None
) -> Value:
    memory, order, start = _storage(n, n.source.args[0])
    places = _strided_places(n, memory, shape, strides, 0 if offset is None else offset - start)
    written = memory.flatten().call("scatter_along", places.flatten(), source.flatten())
    return written.reshape(memory.shape).transpose(inverse_order(order))


CONVERTERS: Converters = {
    "as_strided as_strided_copy": _as_strided,
    "as_strided_scatter": _as_strided_scatter,
}
