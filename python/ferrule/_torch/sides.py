"""Joins the traces of a module into one function, which branches on sizes only where they differ."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from ferrule import ir
from ferrule._errors import Error
from ferrule._torch.conditions import Formula, as_code, in_any, worth_showing
from ferrule._torch.export import Exporter
from ferrule._torch.function import FunctionWriter, Shapes
from ferrule._torch.guards import require_guards
from ferrule._torch.loops import write_choice
from ferrule._torch.lowered import Lowered
from ferrule._torch.sizes import Size, evaluate
from ferrule._torch.symbols import Symbols, formula_of
from ferrule._torch.traces import Trace
from ferrule._torch.value import Value, scalar


@dataclass
class Side:
    lowered: Lowered
    traces: list[Trace]
    """Its own, and then those that it can stand in for."""
    has_example: bool


def _clauses(traces: Sequence[Trace]) -> list[list[Formula]]:
    return in_any([trace.conditions for trace in traces])


def _as_code(clause: Sequence[Formula]) -> str:
    return " or ".join(map(as_code, clause))


def _tensors(lowered: Lowered, writer: FunctionWriter, shapes: Shapes) -> list[Value]:
    return [writer.output(result) for result in lowered.write(writer, shapes).values()]


def _outline(lowered: Lowered) -> Any:
    """What all the sides of one function must have in common."""

    def kind(traced: Any) -> Any:
        if isinstance(traced, torch.Tensor):
            return traced.dtype, traced.ndim
        return traced.node.pytype if isinstance(traced, torch.types.py_sym_types) else type(traced)

    return list(lowered.leaves), [(name, kind(x)) for name, x in lowered.traced_results().items()]


def _is_same(a: Value, b: Value) -> bool:
    """The builder writes equal calls once, so equal work ends in one variable."""
    return a.type == b.type and (a.count == 0 or ir.structural_equal(a.atom, b.atom))


def _stand_in(sides: Sequence[Side], lowered: Lowered) -> Side | None:
    """One that does the same work as `lowered` at the sizes that it was traced for."""
    writer = FunctionWriter(lowered.inputs({}))
    wanted = _tensors(lowered, writer, {})
    for side in sides:
        with contextlib.suppress(Error):
            if all(map(_is_same, _tensors(side.lowered, writer, {}), wanted)):
                return side
    return None


def distinct_sides(traces: Sequence[Trace], parameters: Sequence[str], outputs: Sequence[str]) -> list[Side]:
    """Leaves out those that cannot be translated, or do not fit with the first trace."""
    first = Lowered(traces[0].program, parameters, outputs)
    sides = [Side(first, [traces[0]], has_example=True)]
    # A trace with more open sizes may stand in for one with fewer.
    for trace in sorted(traces[1:], key=lambda trace: len(trace.implied)):
        with contextlib.suppress(Error):
            lowered = Lowered(trace.program, parameters, outputs)
            if _outline(lowered) != _outline(first):
                continue
            if side := _stand_in(sides, lowered):
                side.traces.append(trace)
            else:
                sides.append(Side(lowered, [trace], has_example=False))
    return sides


def _common_shapes(sides: Sequence[Side], symbols: Symbols) -> Iterator[list[Size | None]]:
    """For each output, the sizes for which one formula holds on every side."""
    traces = [side.traces[0] for side in sides]

    def common(sizes: Sequence[Any]) -> Size | None:
        formulas = [t.watched.restated(formula_of(size)) for t, size in zip(traces, sizes, strict=True)]
        for formula in (each for each in formulas if each is not None):
            if all(formula.subs(t.implied) == own for t, own in zip(traces, formulas, strict=True)):
                size: Size = symbols.value_of(formula)
                return size
        return None

    for results in zip(*(side.lowered.traced_results().values() for side in sides), strict=True):
        yield list(map(common, zip(*(getattr(x, "shape", ()) for x in results), strict=True)))


def _write_branches(writer: FunctionWriter, sides: Sequence[Side], symbols: Symbols) -> list[Value]:
    shapes = list(_common_shapes(sides, symbols))

    def write(side: Side) -> list[Value]:
        return [
            x.reshape(own if size is None else size for own, size in zip(x.shape, shape, strict=True))
            for x, shape in zip(_tensors(side.lowered, writer, {}), shapes, strict=True)
        ]

    def choose(side: Side, *others: Side) -> list[Value]:
        if not others:
            return write(side)
        holds = evaluate(" and ".join(f"({_as_code(each)})" for each in _clauses(side.traces)), symbols)
        condition = scalar(writer.builder, holds, torch.bool)
        return write_choice(condition, lambda: write(side), lambda: choose(*others))

    return choose(*sides)


def write_sides(
    sides: Sequence[Side], exporter: Exporter, shapes: Shapes, copies: bool
) -> tuple[FunctionWriter, dict[str, Any]]:
    """Returns the function and its results. A run fails at sizes for which there is no side."""
    first = sides[0].lowered
    if len(sides) > 1:  # Sizes that one side takes to be equal need not be so on another.
        shapes = {name: [exporter.labels.get(x, x) for x in shape] for name, shape in exporter.shapes.items()}
    writer = FunctionWriter(first.inputs(shapes), copies)
    symbols = Symbols(
        (size.name, writer.sizes[name, axis])
        for name, shape in exporter.shapes.items()
        for axis, size in enumerate(shape)
        if isinstance(size, sympy.Symbol)
    )
    traces = [trace for side in sides for trace in side.traces]
    reasons = {condition: reason for trace in traces for condition, reason in trace.reasons.items()}
    clauses = _clauses(traces)
    require_guards(
        writer, symbols, {_as_code(each): reasons.get(each[0], "") for each in worth_showing(clauses)}
    )
    for clause in clauses:
        writer.builder.require(
            evaluate(_as_code(clause), symbols), "the model was not traced for these sizes"
        )
    if len(sides) == 1:
        return writer, first.write(writer, shapes)
    return writer, dict(zip(first.traced_results(), _write_branches(writer, sides, symbols), strict=True))
