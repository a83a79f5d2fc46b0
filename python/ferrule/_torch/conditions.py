"""Conditions on sizes, as sympy's formulas."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

Formula: TypeAlias = sympy.Basic
Sizes: TypeAlias = Mapping[str, int]
"""A number for each symbol's name."""

# PyTorch takes a dimension whose example is smaller than this to be fixed.
LEAST_OPEN_SIZE = 2
# Sizes are searched one by one up to the first of these, and by leaps up to the second.
_SCANNED, _LARGEST_SOUGHT = 2048, 2**24


def size_symbol(name: str) -> sympy.Symbol:
    """Unlike PyTorch's symbols, it may be 0."""
    return sympy.Symbol(name, integer=True, nonnegative=True)


@functools.lru_cache(4096)
def as_code(formula: Formula) -> str:
    return str(PythonPrinter().doprint(formula))


def as_function(formula: Formula) -> Callable[[Sizes], Any]:
    """It gives None where the formula divides by zero."""
    code, modules = compile(as_code(formula), "<size>", "eval"), {"math": math, "torch": torch}

    def value(sizes: Sizes) -> Any:
        try:
            return eval(code, modules, sizes)
        except ArithmeticError:
            return None

    return value


def telling_sizes(conditions: Iterable[Formula]) -> list[int]:
    """Values of one size at which the conditions may change. A trace at 0 serves least, so it is last."""
    numbers = {1}.union(abs(int(x)) for each in conditions for x in each.atoms(sympy.Number) if x.is_finite)
    landmarks = {a * b for a in numbers for b in numbers} | {
        2**i for i in range(_LARGEST_SOUGHT.bit_length())
    }
    far = {x + step for x in landmarks for step in (-1, 0, 1) if _SCANNED <= x <= _LARGEST_SOUGHT}
    return [*range(1, _SCANNED), *sorted(far), 0]


def worth_showing(clauses: Iterable[Sequence[Formula]]) -> list[Sequence[Formula]]:
    """Leaves out a clause about one size that refuses none of the telling sizes which shorter ones allow."""
    shown, refused = [], defaultdict[str, set[int]](set)
    for clause in sorted(clauses, key=lambda clause: sum(len(as_code(each)) for each in clause)):
        names = {symbol.name for each in clause for symbol in each.free_symbols}
        if len(names) == 1:
            name, tests = min(names), list(map(as_function, clause))
            own = {size for size in telling_sizes(clause) if not any(holds({name: size}) for holds in tests)}
            if own <= refused[name] and not _is_beyond_search(clause):
                continue
            refused[name] |= own
        shown.append(clause)
    return shown


def _is_beyond_search(clause: Sequence[Formula]) -> bool:
    return any(abs(x) > _LARGEST_SOUGHT for each in clause for x in each.atoms(sympy.Number))


class _Comparison(NamedTuple):
    """A condition as a test of one integer, whose answer changes only at `edge`."""

    term: Formula
    edge: int
    holds: Callable[[int], bool]


@functools.lru_cache(4096)
def _as_comparison(condition: Formula) -> _Comparison:
    """Anything else is an unknown truth value, which it shares with its negation."""
    if not condition.is_Relational or not (condition.lhs.is_integer and condition.rhs.is_integer):
        truth = min(condition, ~condition, key=str)
        return _Comparison(truth, 0, lambda value: bool(value) == (truth == condition))
    constant, rest = (condition.lhs - condition.rhs).as_coeff_Add()
    factor, term = rest.primitive()
    if term.could_extract_minus_sign():
        factor, term = -factor, -term
    holds = functools.cache(lambda value: bool(condition.func(factor * value + constant, 0)))
    return _Comparison(term, int(-constant // factor), holds)


def _solutions(conditions: Iterable[Formula]) -> dict[Formula, set[int]]:
    """For each term, the values next to an edge that meet its conditions. Terms count as independent."""
    by_term = defaultdict(list)
    for comparison in map(_as_comparison, conditions):
        by_term[comparison.term].append(comparison)
    solutions = {}
    for term, comparisons in by_term.items():
        near = {comparison.edge + step for comparison in comparisons for step in range(-2, 3)}
        values = {max(value, 0) for value in near} if getattr(term, "is_nonnegative", False) else near
        solutions[term] = {value for value in values if all(each.holds(value) for each in comparisons)}
    return solutions


def _may_hold(conditions: Iterable[Formula]) -> bool:
    return all(_solutions(conditions).values())


def _gaps(regions: Sequence[Sequence[Formula]], within: list[Formula]) -> Iterator[list[Formula]]:
    """The parts of `within` that lie in no region. Each of these is a list of conditions that all hold."""
    if not _may_hold(within):
        return
    overlapping = [region for region in regions if _may_hold([*within, *region])]
    if not overlapping:
        yield within
        return
    first, *others = overlapping
    for i, condition in enumerate(first):
        yield from _gaps(others, [*within, *first[:i], ~condition])


def in_any(regions: Sequence[Sequence[Formula]]) -> list[list[Formula]]:
    """Says briefly that all the conditions of some region hold: of each list in the result, one must hold."""
    gaps: list[list[Formula]] = []
    for gap in _gaps(regions, []):
        for condition in list(gap):
            wider = [other for other in gap if other != condition]
            if not any(_may_hold([*wider, *region]) for region in regions):
                gap = wider
        gaps.append(gap)
    for gap in list(gaps):
        others = [other for other in gaps if other is not gap]
        if not any(True for _ in _gaps(others, gap)):
            gaps = others
    return [[~condition for condition in _tidied(gap)] for gap in gaps]


def _tidied(conditions: Sequence[Formula]) -> list[Formula]:
    """Conditions that leave an integer one value become an equation."""
    only = {term: min(values) for term, values in _solutions(conditions).items() if len(values) == 1}
    terms = (_as_comparison(condition).term for condition in conditions)
    tidied = (
        sympy.Eq(term, only[term]) if term in only and isinstance(term, sympy.Expr) else condition
        for term, condition in zip(terms, conditions, strict=True)
    )
    return list(dict.fromkeys(tidied))
