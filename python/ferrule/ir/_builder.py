from collections.abc import Iterable
from typing import Any

from ferrule import _core
from ferrule._arguments import as_text
from ferrule.ir._expressions import Expr, Function, Let, Var, as_expr
from ferrule.ir._module import Module
from ferrule.ir._types import FuncType, Type


class BlockBuilder:
    """Writes a block one binding at a time, and infers each as it is added, so a mistake fails on its line.

    Args:
        module: The functions and data types that the block may use.
    """

    def __init__(self, module: Module | None = None) -> None:
        self._checker = _core.TypeChecker(Module() if module is None else module)
        self._bindings: list[tuple[Var, Expr]] = []

    def declare(self, name: str, type: FuncType) -> None:
        """Gives the type of a function that is not in the module yet, such as the one being written."""
        self._checker.assume(as_text(name, "a function's name"), type)

    def infer(self, expression: Any) -> Type:
        """The type that `emit` would give, without adding anything."""
        inferred: Type = self._checker.type_of(as_expr(expression))
        return inferred

    def emit(self, expression: Any, name: str = "") -> Var:
        """Adds a binding, and returns its variable, whose `type` is the expression's."""
        value = as_expr(expression)
        var = Var(name, self.infer(value))
        self._bindings.append((var, value))
        return var

    def finish(self, result: Any) -> Let:
        """The bindings so far and then `result`. The builder is empty again."""
        self.infer(result)
        block, self._bindings = Let(self._bindings, result), []
        return block

    def function(self, params: Iterable[Var], result: Any) -> Function:
        """The same, as the body of a function."""
        return Function(params, self.finish(result))
