"""Relay's and Relax's objects are views of the nodes of `ferrule.ir`, which hold all that a program means."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from ferrule import ir
from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError
from ferrule.tvm._base import Node
from ferrule.tvm._containers import Array


@dataclass(frozen=True, eq=False)
class Scope:
    """How a node was reached. Its parts are seen in the same way."""

    relax: bool = False
    module: ir.Module | None = None
    name: str | None = None  # The module's function that it lies in.
    is_inferred: bool = False  # Whether types stand in for missing annotations.

    @functools.cached_property
    def _types(self) -> dict[ir.Expr, ir.Type]:
        assert self.module is not None
        return {} if self.name is None else ir.infer_types(self.module[self.name], self.module)

    def type_of(self, node: ir.Expr) -> ir.Type:
        if self.module is None:
            return ir.infer_type(node)
        if self.name is not None and node == self.module[self.name]:
            return ir.infer_type(ir.Global(self.name), self.module)
        while node not in self._types and isinstance(node, ir.Let):
            node = node.body
        return self._types[node] if node in self._types else ir.infer_type(node, self.module)


RELAY, RELAX = Scope(), Scope(relax=True)


class View(Node):
    _node: Any  # Of the class, or one of the classes, that it is a view `of`.
    _scope = RELAY
    _classes: ClassVar[dict[tuple[type, bool], type["View"]]] = {}

    def __init_subclass__(
        cls, of: type[ir.Node] | tuple[type[ir.Node], ...] = (), relax: bool | None = None
    ) -> None:
        """It is what shows the nodes of class `of`, in Relax alone if `relax` is set."""
        for kind in of if isinstance(of, tuple) else (of,):
            for dialect in (True,) if relax else (False, True):
                cls._classes[kind, dialect] = cls
        if relax:
            cls._scope = RELAX

    @classmethod
    def _of(cls, node: ir.Node, scope: Scope = RELAY) -> Self:
        """`view`, for a node that is known to be shown by this class or one under it."""
        made: Self = view(node, scope)
        return made

    def _hold(self, node: ir.Node, **fields: object) -> None:
        """Keeps the fields as they were given, so that reading one gives the same object."""
        vars(self).update(fields, _node=node)
        parts = (x for field in fields.values() for x in (field if isinstance(field, Array) else [field]))
        if any(isinstance(part, View) and part._scope.relax for part in parts):
            self._scope = RELAX

    def _identity(self) -> object:
        return self._node

    def astext(self, show_meta_data: bool = True, annotate: Callable[[Node], str] | None = None) -> str:
        return ir.to_text(self._node, weights=show_meta_data)

    def script(self, **_options: object) -> str:
        return self.astext(show_meta_data=False)

    def show(self, **_options: object) -> None:
        print(self.script())

    def __repr__(self) -> str:
        return repr(self._node)


def view(node: ir.Node | tuple[ir.Node, ...] | None, scope: Scope = RELAY) -> Any:
    """Also takes None, and a tuple of nodes."""
    if isinstance(node, tuple):
        return Array(view(item, scope) for item in node)
    if node is None:
        return None
    kind = View._classes[type(node), scope.relax]
    made = object.__new__(kind)
    made._node, made._scope = node, scope
    return made._specialised() if hasattr(kind, "_specialised") else made


def part(name: str) -> Any:
    """A field that shows the node's field `name`."""
    return functools.cached_property(lambda self: view(getattr(self._node, name), self._scope))


def plain(name: str) -> Any:
    return property(lambda self: getattr(self._node, name))


def unwrapper(kind: type[View], wanted: str) -> Callable[[object], Any]:
    def unwrap(value: object) -> Any:
        if not isinstance(value, kind):
            raise InvalidTypeError(f"expected {wanted}, but got {type_name(value)}")
        return value._node

    return unwrap
