"""The statements of an imperative kernel, as the core takes them."""

import contextlib
import enum
from collections.abc import Iterator
from typing import Any, NamedTuple

from ferrule import _core
from ferrule.te._expr import Expr, const
from ferrule.te._tensor import Tensor, placeholder


class Kind(enum.IntEnum):
    """As `Step::Kind` in te/operation.h."""

    LOOP, WHILE, BRANCH, DECLARE, ASSIGN = range(5)


class Step(NamedTuple):
    kind: Kind
    target: _core.Scalar
    value: _core.Scalar | None
    body: list["Step"]
    otherwise: list["Step"]
    mark: str
    name: str


class Recorder:
    """Collects steps in the order in which they run."""

    def __init__(self) -> None:
        self.steps: list[Step] = []

    def add(
        self, kind: Kind, target: Expr, value: Expr | None = None, mark: str = "serial", name: str = ""
    ) -> Step:
        self.steps.append(
            Step(kind, target._node, None if value is None else value._node, [], [], mark, name)
        )
        return self.steps[-1]

    @contextlib.contextmanager
    def inside(self, body: list[Step]) -> Iterator[None]:
        outer, self.steps = self.steps, body
        try:
            yield
        finally:
            self.steps = outer

    def array(self, shape: Any, dtype: Any, name: str) -> Tensor:
        array = placeholder(shape, dtype, name)
        self.add(Kind.DECLARE, array[(0,) * array.ndim])
        return array

    def variable(self, name: str, initial: Any, dtype: Any) -> Expr:
        variable = Expr(_core.te.variable(name, dtype))
        self.add(Kind.DECLARE, variable)
        self.add(Kind.ASSIGN, variable, const(initial, dtype))
        return variable
