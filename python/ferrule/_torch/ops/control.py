"""Higher-order operators. A graph among their arguments arrives as a function that writes it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from ferrule._torch.loops import write_choice, write_loop, write_scan
from ferrule._torch.node import Converters, Node
from ferrule._torch.reading import read_integer
from ferrule._torch.value import Operand, Value, as_tensor

Graph: TypeAlias = Callable[..., list[Any]]


def _tensors(n: Node, operands: Sequence[Operand]) -> list[Value]:
    return [as_tensor(n.builder, operand) for operand in operands]


def _restored(n: Node, values: Sequence[Value]) -> list[Any]:
    """Integers cross the edge of a block as tensors."""
    return [
        read_integer(value, traced) if isinstance(traced, torch.SymInt | int) else value
        for value, traced in zip(values, n.traced, strict=True)
    ]


def _truth(n: Node, condition: Operand) -> Value:
    return n.scalar(condition, torch.bool).reshape([])


def _cond(n: Node, condition: Operand, if_true: Graph, if_false: Graph, operands: Sequence[Any]) -> list[Any]:
    if isinstance(condition, bool):
        return (if_true if condition else if_false)(*operands)
    results = write_choice(
        _truth(n, condition),
        lambda: _tensors(n, if_true(*operands)),
        lambda: _tensors(n, if_false(*operands)),
    )
    return _restored(n, results)


def _while_loop(
    n: Node, goes_on: Graph, step: Graph, start: Sequence[Any], fixed: Sequence[Any]
) -> list[Any]:
    last = write_loop(
        _tensors(n, start),
        lambda state: _truth(n, goes_on(*_restored(n, state), *fixed)[0]),
        lambda state: _tensors(n, step(*_restored(n, state), *fixed)),
    )
    return _restored(n, last)


def _scan(
    n: Node, step: Graph, start: Sequence[Value], xs: Sequence[Value], fixed: Sequence[Any]
) -> list[Value]:
    return write_scan(
        n.builder, xs[0].shape[0], start, lambda i, state: step(*state, *(x.take(i, 0) for x in xs), *fixed)
    )


CONVERTERS: Converters = {
    "cond": _cond,
    "invoke_subgraph": lambda n, graph, identifier, *operands: graph(*operands),
    "map_impl": lambda n, step, xs, fixed: _scan(n, step, [], xs, fixed),
    "scan": _scan,
    "while_loop": _while_loop,
}
