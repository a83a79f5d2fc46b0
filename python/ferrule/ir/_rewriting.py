"""Looking through nodes, and making new ones from them. Sharing is kept, and depth costs no stack."""

from collections.abc import Callable, Mapping
from typing import Any

from ferrule import _core
from ferrule._errors import InvalidTypeError
from ferrule.ir._expressions import Expr, Var, as_expr
from ferrule.ir._node import Node


def _kinds(classes: type[Node] | tuple[type[Node], ...]) -> list[str]:
    return [kind for kind, own in Node._classes.items() if issubclass(own, classes)]


def walk(root: Node, classes: type[Node] | tuple[type[Node], ...] = Node) -> tuple[Any, ...]:
    """The distinct nodes of these classes under `root`, itself included. Each comes after its parts."""
    return _core.walk(root, _kinds(classes))


def rewrite(
    root: Node, change: Callable[[Any], Node], classes: type[Node] | tuple[type[Node], ...] = Expr
) -> Any:
    """Puts each node of these classes through `change`, once, after its parts have been."""
    return _core.rewrite(root, _kinds(classes), change)


def substitute(root: Node, values: Mapping[Var, Any]) -> Any:
    """Puts expressions in the place of variables, all at once."""
    if not all(isinstance(var, Var) for var in values):
        raise InvalidTypeError("only variables can be substituted")
    replacements = {var: as_expr(value) for var, value in values.items()}
    return rewrite(root, lambda var: replacements.get(var, var), Var)


# These take an expression or a module. A call of a function counts as an effect.


def name_steps(root: Node) -> Any:
    """Gives every step a binding of its own, in the order of evaluation."""
    return _core.name_steps(root)


def inline_bindings(root: Node) -> Any:
    """Puts each value that has no effect in the place of its variable."""
    return _core.inline_bindings(root)


def remove_dead_code(root: Node) -> Any:
    """Drops the bindings that have no effect, and that nothing uses."""
    return _core.remove_dead_code(root)


def merge_duplicates(root: Node) -> Any:
    """Makes one node of equal operator calls, tuples and projections."""
    return _core.merge_duplicates(root)


def fold_constants(root: Node) -> Any:
    """Computes the operator calls on constants, and decides the branches on them."""
    return _core.fold_constants(root)
