"""Questions about nodes."""

from typing import Any, NamedTuple

from ferrule import _core
from ferrule.ir._expressions import Expr, Var, as_expr
from ferrule.ir._module import Module
from ferrule.ir._node import Node
from ferrule.ir._scalar import Scalar
from ferrule.ir._types import Kind, Type, TypeVar


def infer_type(expression: Any, module: Module | None = None) -> Type:
    """The type of an expression whose free variables have the types that they are annotated with."""
    inferred: Type = _core.TypeChecker(Module() if module is None else module).type_of(as_expr(expression))
    return inferred


def infer_types(expression: Any, module: Module | None = None) -> dict[Expr, Type]:
    """The same for each variable and each step in it."""
    return _core.TypeChecker(Module() if module is None else module).types_within(as_expr(expression))


def check_kind(type: Type | Scalar, module: Module | None = None) -> Kind:
    """The kind of a type. It is an error if a part has the wrong kind. A size is of kind ShapeVar."""
    return Kind.ShapeVar if isinstance(type, Scalar) else Kind(_core.check_kind(type, module))


def structural_equal(a: Node | Scalar, b: Node | Scalar, *, pair_free: bool = False) -> bool:
    """Whether they are the same but for origins and the names of bound variables. Sharing counts.

    With `pair_free`, the free variables of one may stand for those of the other, one to one. That is how a
    node compares with a copy of it that was read back from text or JSON.
    """
    return _core.structural_equal(a, b, bool(pair_free))


def structural_hash(node: Node | Scalar) -> int:
    """Equal for nodes that are structurally equal, in any process."""
    return _core.structural_hash(node)


class FreeVariables(NamedTuple):
    values: tuple[Var, ...]
    types: tuple[TypeVar, ...]
    sizes: tuple[Scalar, ...]


def free_variables(node: Node) -> FreeVariables:
    return FreeVariables(*_core.free_variables(node))
