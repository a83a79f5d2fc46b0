from collections.abc import Mapping

from ferrule import _core
from ferrule._errors import InvalidValueError
from ferrule.ir._expressions import Function, Global
from ferrule.ir._node import Node
from ferrule.ir._types import FuncType, TypeDef


class Module(Node):
    """Functions, which may call one another by name, and data types. Like any node, it never changes."""

    def __init__(
        self, functions: Mapping[str, Function] | None = None, types: Mapping[str, TypeDef] | None = None
    ) -> None:
        super().__init__(functions=dict(functions or {}), types=dict(types or {}))

    @property
    def functions(self) -> dict[str, Function]:
        return dict(self._handle.field("functions"))

    @property
    def types(self) -> dict[str, TypeDef]:
        return dict(self._handle.field("types"))

    def __getitem__(self, name: str) -> Function:
        try:
            return self.functions[name]
        except KeyError:
            raise InvalidValueError(f"the module has no function @{name}") from None

    def __contains__(self, name: str) -> bool:
        return name in self.functions

    def __or__(self, other: "Module") -> "Module":
        """The definitions of both, as in `ir.prelude() | mine`. Where names clash, the second wins."""
        if not isinstance(other, Module):
            return NotImplemented
        return Module(self.functions | other.functions, self.types | other.types)

    def check(self) -> dict[str, FuncType]:
        """Infers the type of each function. An ill-typed one is an error, with both types and the place."""
        checker = _core.TypeChecker(self)
        return {name: checker.type_of(Global(name)) for name in self.functions}
