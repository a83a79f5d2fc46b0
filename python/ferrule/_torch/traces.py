"""Traces a module at one set of sizes after another, until each side of its decisions has been met."""

import contextlib
import io
import itertools
import logging
import warnings
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import sympy
import torch

from ferrule._errors import Error, InvalidValueError
from ferrule._torch.conditions import LEAST_OPEN_SIZE, Formula, Sizes, as_function, telling_sizes
from ferrule._torch.decisions import Decision, Decisions
from ferrule._torch.export import Exporter, to_core_aten
from ferrule._torch.guards import assumptions

# The sides may have no end, as with `split`. A module gets as many traces as fit in this many nodes.
_NODES_TO_SPEND = 3000
_TRACES_AT_LEAST, _TRACES_AT_MOST = 10, 24
# Two sizes at once are searched up to this.
_SCANNED_IN_PAIRS = 48


@dataclass
class Trace:
    sizes: Sizes
    decisions: list[Decision]
    """The program is right wherever they all hold."""
    program: torch.export.ExportedProgram | None
    """In Core ATen. None if the module cannot be traced at these sizes."""
    implied: dict[sympy.Symbol, sympy.Expr]
    """The sizes that are not open in the program."""
    watched: Decisions
    reasons: dict[Formula, str]
    """Why some of the conditions are needed."""

    def __post_init__(self) -> None:
        self._tests = [(as_function(condition), is_check) for condition, is_check in self.decisions]
        self._implied = {symbol.name: as_function(formula) for symbol, formula in self.implied.items()}

    @property
    def conditions(self) -> list[Formula]:
        return [decision.condition for decision in self.decisions]

    def settles(self, sizes: Sizes) -> bool:
        """Whether a trace at these sizes would take the same path, to its end or to an error."""
        return next((is_check for holds, is_check in self._tests if not holds(sizes)), True)

    def moved(self, changes: Sizes) -> Iterator[Sizes]:
        """Its sizes with some changed. The sizes that those imply first follow them, and then stay."""
        sizes = {**self.sizes, **changes}
        followers = {name: value(sizes) for name, value in self._implied.items() if name not in changes}
        if followers and all(size is not None and size >= 0 for size in followers.values()):
            yield sizes | followers
        yield sizes


def _trace(exporter: Exporter, sizes: Sizes, is_first: bool = False) -> Trace:
    watched, program = Decisions(exporter.named), None
    try:
        with watched.watching():
            program = to_core_aten(exporter.export(sizes, watched.start))
    except Error:
        if is_first:
            raise
    implied = {s: sympy.Integer(sizes[s.name]) for s in exporter.labels if sizes[s.name] < LEAST_OPEN_SIZE}
    decisions = [*(Decision(sympy.Eq(*pair)) for pair in implied.items()), *watched.so_far()]
    reasons = {} if program is None else assumptions(program, watched.restated)
    implied |= watched.implied_sizes()
    last = [*reasons, *(sympy.Eq(*pair) for pair in implied.items())]
    decisions += [Decision(condition) for condition in last if condition.free_symbols]
    return Trace(sizes, decisions, program, implied, watched, reasons)


def _neighbours(trace: Trace) -> Iterator[Sizes]:
    """Sizes at which another side may lie, the likeliest first."""
    open_questions = [condition for condition, is_check in trace.decisions if not is_check]
    asked = {symbol for condition in open_questions for symbol in condition.free_symbols}
    asked.update(*(trace.implied[symbol].free_symbols for symbol in asked & trace.implied.keys()))
    names = sorted(symbol.name for symbol in asked)
    for size in telling_sizes(open_questions):
        for name in names:
            yield from trace.moved({name: size})
    pairs = {pair for each in open_questions for pair in itertools.combinations(each.free_symbols, 2)}
    for pair in sorted(sorted(symbol.name for symbol in pair) for pair in pairs):
        for both in itertools.product(range(1, _SCANNED_IN_PAIRS), repeat=2):
            yield from trace.moved(dict(zip(pair, both, strict=True)))


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch reports at length on a trace that fails, and the user has asked for none of these."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def trace_every_side(exporter: Exporter) -> list[Trace]:
    """Those that succeed, from the one at the example's sizes on."""
    first = _trace(exporter, exporter.example_sizes, is_first=True)
    assert first.program is not None
    for symbol, place in first.watched.fixed.items():
        raise InvalidValueError(
            f"torch.export cannot trace the {exporter.kind} with {exporter.labels[symbol]!r} open, since it "
            f"must be {first.sizes[symbol.name]} at {place}"
        )
    most = min(max(_NODES_TO_SPEND // len(first.program.graph.nodes), _TRACES_AT_LEAST), _TRACES_AT_MOST)
    traces, searches = [first], deque([_neighbours(first)])
    while searches and len(traces) < most:
        sizes = next((sizes for sizes in searches[0] if not any(t.settles(sizes) for t in traces)), None)
        if sizes is None:
            searches.popleft()
            continue
        with _quietly():
            traces.append(_trace(exporter, sizes))
        if traces[-1].program is not None:
            searches.append(_neighbours(traces[-1]))
    return [trace for trace in traces if trace.program is not None]
