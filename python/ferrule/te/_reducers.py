"""Reductions: the built-in ones, and those that users define."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ferrule import _core
from ferrule._arguments import as_list, as_text, type_name
from ferrule._errors import InvalidTypeError
from ferrule.te._expr import Axis, Expr, apply, as_node, as_operand, const, max_value, min_value


@dataclass(frozen=True, eq=False)
class Merge:
    """One call of a reducer, in the core's terms."""

    terms: list[_core.Scalar]
    reducer: list[list[_core.Scalar]]
    axes: list[Axis]
    condition: _core.Scalar


class Reduction:
    """One result of a reducer. It must be the whole of what `compute`'s function returns."""

    _not_a_number = "; give the reduction a compute of its own, and read that"

    def __init__(self, merge: Merge, position: int) -> None:
        self._merge, self._position = merge, position

    def _refuse(self, *_: Any) -> Any:
        return as_operand(self)

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __neg__ = __bool__ = astype = _refuse


class Reducer:
    """Merges values over axes: `reducer(x[i, k], axis=k)`. With a tuple of values, it gives a tuple."""

    def __init__(self, combine: Callable[[Any, Any], Any], identity: Callable[..., Any], name: str) -> None:
        self._combine, self._identity, self.name = combine, identity, as_text(name, "a reducer's name")

    def __call__(self, values: Any, axis: Axis | list[Axis] | tuple[Axis, ...], where: Any = True) -> Any:
        """Terms for which `where` fails are left out, and are not read."""
        terms, axes = [as_node(value) for value in as_list(values)], as_list(axis)
        if self._combine in (operator.add, operator.mul):
            terms = [_core.te.convert(term, "int32") if term.dtype().kind == "b" else term for term in terms]
        if strangers := [type_name(x) for x in axes if not isinstance(x, Axis)]:
            raise InvalidTypeError(f"{self.name} reduces over a te.reduce_axis, not a {strangers[0]}")
        dtypes = [term.dtype() for term in terms]
        left, right = ([_core.te.variable(side, dtype) for dtype in dtypes] for side in "xy")
        several = isinstance(values, tuple | list)
        sides = [tuple(map(Expr, side)) if several else Expr(side[0]) for side in (left, right)]

        def typed(results: Any) -> list[_core.Scalar]:
            listed = as_list(results)
            return [
                const(x, dtypes[i])._node if type(x) in (int, float) and i < len(dtypes) else as_node(x)
                for i, x in enumerate(listed)
            ]

        merge = Merge(
            terms,
            [left, right, typed(self._combine(*sides)), typed(self._identity(*dtypes))],
            axes,
            as_node(where),
        )
        results = tuple(Reduction(merge, i) for i in range(len(terms)))
        return results if several else results[0]


def comm_reducer(
    combine: Callable[[Any, Any], Any], identity: Callable[..., Any], name: str = "reduce"
) -> Reducer:
    """A reducer of your own. Schedules merge in any order, so it must be associative and commutative.

    Args:
        combine: Merges two values, or two tuples of them.
        identity: Given each value's dtype, gives what `combine` leaves anything unchanged by.
        name: For messages.
    """
    return Reducer(combine, identity, name)


sum = Reducer(operator.add, lambda dtype: const(0, dtype), "sum")
prod = Reducer(operator.mul, lambda dtype: const(1, dtype), "prod")
min = Reducer(lambda a, b: apply("min", a, b), max_value, "min")
max = Reducer(lambda a, b: apply("max", a, b), min_value, "max")
