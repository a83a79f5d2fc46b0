"""Tensors that are given by formulas."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ferrule import _core
from ferrule._arguments import as_list, as_text
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.te._expr import Axis, Expr, Size, as_node, as_shape, as_size
from ferrule.te._reducers import Reduction


class Tensor:
    """A placeholder, or an output of a computation. Indexing it gives an `Expr`."""

    _not_a_number = "; index it for an element"

    def __init__(self, handle: _core.te.Tensor) -> None:
        self._tensor = handle

    @property
    def name(self) -> str:
        return self._tensor.name()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._tensor.dtype()

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(map(as_size, self._tensor.shape()))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def op(self) -> "Operation":
        return Operation(self._tensor)

    def __getitem__(self, index: Any) -> Any:
        """A fixed negative index counts from the end. Any other that is out of range fails the run."""
        positions = list(index) if isinstance(index, tuple) else [index]
        if 0 < len(positions) < self.ndim:
            return _Row(self, positions)
        for axis, size in enumerate(self.shape[: len(positions)]):
            if isinstance(positions[axis], int) and positions[axis] < 0:
                positions[axis] += size
        depth = max((x._depth for x in positions if isinstance(x, Expr)), default=0)
        return Expr(self._tensor.read([as_node(x) for x in positions]), depth + 1)

    def __call__(self, *index: Any) -> Any:
        return self[index]

    def __iter__(self) -> Iterator[Any]:
        raise InvalidTypeError(f"{self!r} is one tensor, and cannot be iterated over or unpacked")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tensor) and hash(self) == hash(other)

    def __hash__(self) -> int:
        return self._tensor.identity()

    def __repr__(self) -> str:
        return f"<te.Tensor {self.name}: {self.dtype}{list(self.shape)}>"


class _Row:
    """A tensor with its first indices given, as in `x[i][j]`."""

    _not_a_number = "; give the tensor an index for each axis"

    def __init__(self, tensor: Tensor, positions: list[Any]) -> None:
        self._tensor, self._positions = tensor, positions

    def __getitem__(self, index: Any) -> Any:
        return self._tensor[(*self._positions, *(index if isinstance(index, tuple) else [index]))]


class Operation:
    """What computes one or more tensors. A stage's `op` shows it as caches and `rfactor` have left it."""

    def __init__(self, output: _core.te.Tensor, within: _core.te.Schedule | None = None) -> None:
        self._tensor, self._within = output.siblings()[0], within

    @property
    def name(self) -> str:
        return self._tensor.operation_name()

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(map(Tensor, self._tensor.siblings()))

    @property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return tuple(
            map(Tensor, self._within.inputs(self._tensor) if self._within else self._tensor.inputs())
        )

    @property
    def axis(self) -> tuple[Axis, ...]:
        """One for each axis of the outputs."""
        return self._axes(0)

    @property
    def reduce_axis(self) -> tuple[Axis, ...]:
        return self._axes(1)

    def _axes(self, kind: int) -> tuple[Axis, ...]:
        return tuple(
            map(Axis, (self._within.axes(self._tensor) if self._within else self._tensor.axes())[kind])
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operation) and hash(self) == hash(other)

    def __hash__(self) -> int:
        return self._tensor.identity()

    def __repr__(self) -> str:
        return f"<te.Operation {self.name}>"


def one_or_all(handles: list[_core.te.Tensor]) -> Any:
    return Tensor(handles[0]) if len(handles) == 1 else tuple(map(Tensor, handles))


def placeholder(shape: Any, dtype: Any = "float32", name: str = "placeholder") -> Tensor:
    """An input. Its sizes are integers, or formulas of `te.var`."""
    return Tensor(_core.te.placeholder(as_text(name, "a tensor's name"), dtype, as_shape(shape)))


def _axis_names(element: Callable[..., Any], rank: int, name: str) -> list[str]:
    if not callable(element):
        raise InvalidTypeError(f"{name!r} needs a function from indices to an element")
    signature = inspect.signature(element)
    try:
        signature.bind(*range(rank))
    except TypeError:
        raise InvalidValueError(f"{name!r} has {rank} axes, but its function takes {signature}") from None
    named = [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return (named + [f"i{n}" for n in range(len(named), rank)])[:rank]


def compute(shape: Any, element: Callable[..., Any], name: str = "compute") -> Any:
    """The tensor whose elements are `element(*index)`. If that gives a tuple, so does this."""
    name, sizes = as_text(name, "a tensor's name"), as_shape(shape)
    axes = [_core.te.axis(*pair) for pair in zip(_axis_names(element, len(sizes), name), sizes, strict=True)]
    result = element(*map(Axis, axes))
    terms = as_list(result)
    if not any(isinstance(term, Reduction) for term in terms):
        return one_or_all(_core.te.compute(name, axes, [as_node(term) for term in terms]))
    merges = {getattr(term, "_merge", None) for term in terms}
    if len(merges) > 1:
        raise InvalidValueError(f"the outputs of {name!r} must all come from one call of a reducer")
    merge = terms[0]._merge
    over = [axis._variable for axis in merge.axes]
    outputs = _core.te.reduce(name, axes, merge.terms, merge.reducer, over, merge.condition)
    return one_or_all([outputs[term._position] for term in terms])


def scan(first: Any, update: Any, state: Any, name: str = "scan") -> Any:
    """A recurrence along the first axis. Each argument is a tensor, or a list with one for each state.

    Args:
        first: The rows that the result starts with.
        update: Has the result's shape, and gives each later row.
        state: A placeholder, which in `update` stands for the earlier rows of the result.
        name: Of its stage.
    """
    lists = [as_list(x) for x in (first, update, state)]
    if not all(isinstance(x, Tensor) for listed in lists for x in listed):
        raise InvalidTypeError("te.scan takes tensors")
    firsts, updates, states = ([x._tensor for x in listed] for listed in lists)
    return one_or_all(_core.te.scan(as_text(name, "a tensor's name"), firsts, updates, states))
