"""Writes branches and loops over tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ferrule import _core, ir
from ferrule._torch.sizes import Size
from ferrule._torch.tensors import numpy_dtype
from ferrule._torch.value import Value, scalar


def _bind(builder: _core.Builder, value: ir.Expr, type: ir.Type | None = None) -> ir.Var:
    var = ir.Var("", type)
    builder.bind(var, value)
    return var


def _unpack(builder: _core.Builder, value: ir.Expr, types: Sequence[ir.Type]) -> list[ir.Var]:
    items = [ir.Var("", type) for type in types]
    builder.bind(ir.TuplePattern(items), value)
    return items


def write_choice(
    condition: Value, if_true: Callable[[], list[Value]], if_false: Callable[[], list[Value]]
) -> list[Value]:
    """A size on which the branches disagree becomes a new one."""
    builder = condition.builder
    results: list[list[Value]] = []

    def branch(write: Callable[[], list[Value]]) -> ir.Tuple:
        results.append(write())
        return ir.Tuple(value.atom for value in results[-1])

    def common_type(a: Value, b: Value) -> ir.Type:
        sizes = zip(a.shape, b.shape, strict=True)
        shape = [x if x == y else ir.size("size", fresh=True) for x, y in sizes]
        return ir.TensorType(shape, numpy_dtype(a.dtype))

    branches = builder.block(lambda: branch(if_true)), builder.block(lambda: branch(if_false))
    choice = ir.If(condition.atom, *branches)
    return [Value(builder, var) for var in _unpack(builder, choice, list(map(common_type, *results)))]


def _loop(
    builder: _core.Builder,
    start: Sequence[ir.Expr],
    types: Sequence[ir.Type],
    goes_on: Callable[[list[ir.Var]], Value],
    step: Callable[[list[ir.Var]], Sequence[ir.Expr]],
) -> list[ir.Var]:
    loop, state = ir.Var("loop"), [ir.Var("", type) for type in types]

    def body() -> ir.Var:
        condition = goes_on(state)
        again = builder.block(lambda: _bind(builder, loop(*step(state))))
        return _bind(builder, ir.If(condition.atom, again, ir.Tuple(state)))

    builder.bind(loop, ir.Function(state, builder.block(body), ir.TupleType(types)))
    return _unpack(builder, loop(*start), types)


def _like(values: Sequence[Value], models: Sequence[Value]) -> list[ir.Expr]:
    return [value.reshape(model.shape).atom for value, model in zip(values, models, strict=True)]


def write_loop(
    start: Sequence[Value],
    goes_on: Callable[[list[Value]], Value],
    step: Callable[[list[Value]], Sequence[Value]],
) -> list[Value]:
    """Replaces the state by `step` of it, for as long as `goes_on` gives true. Its shapes do not change."""
    builder = start[0].builder

    def values(state: Sequence[ir.Var]) -> list[Value]:
        return [Value(builder, var) for var in state]

    last = _loop(
        builder,
        [value.atom for value in start],
        [value.type for value in start],
        lambda state: goes_on(values(state)),
        lambda state: _like(step(values(state)), start),
    )
    return values(last)


def write_scan(
    builder: _core.Builder,
    count: Size,
    start: Sequence[Value],
    step: Callable[[Value, list[Value]], Sequence[Value]],
) -> list[Value]:
    """For each index below `count`, `step` gives the next state and then some rows.

    Returns the last state, and then each kind of row stacked.
    """
    carried = [*start, scalar(builder, 0, torch.int64)]
    rows: list[Value] = []

    def find_rows() -> ir.Tuple:
        rows.extend(step(carried[-1], carried[:-1])[len(start) :])
        return ir.Tuple([])

    builder.block(find_rows)  # It is thrown away: only the rows' types are needed.
    arrays = [ir.ArrayType(row.type) for row in rows]

    def call(function: str, params: list[ir.Type], result: ir.Type, *arguments: Any) -> ir.Var:
        return _bind(builder, ir.Extern(function, ir.FuncType(params, result))(*arguments), result)

    def advance(state: list[ir.Var]) -> list[ir.Expr]:
        *now, index = (Value(builder, var) for var in state[: len(carried)])
        results = step(index, now)
        pushed = [
            call("ferrule.array_push", [type, type.element], type, array, row.atom)
            for type, array, row in zip(arrays, state[len(carried) :], results[len(start) :], strict=True)
        ]
        return [*_like([*results[: len(start)], index + 1], carried), *pushed]

    last = _loop(
        builder,
        [*(value.atom for value in carried), *(_bind(builder, ir.Array([]), type) for type in arrays)],
        [*(value.type for value in carried), *arrays],
        lambda state: Value(builder, state[len(start)]) < count,
        advance,
    )
    stacked = [
        call("ferrule.array_stack", [type], ir.TensorType((count, *row.shape), numpy_dtype(row.dtype)), array)
        for type, array, row in zip(arrays, last[len(carried) :], rows, strict=True)
    ]
    return [Value(builder, var) for var in (*last[: len(start)], *stacked)]
