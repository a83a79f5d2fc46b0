"""Modules. TVM's can be changed, so each makes one of the core's when it is asked."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypeAlias, overload

from numpy.typing import ArrayLike

from ferrule import ir
from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.tvm import _catalogue  # noqa: F401 - It defines what a module may hold.
from ferrule.tvm import _types as types
from ferrule.tvm._base import Node
from ferrule.tvm._containers import Array, Attrs, Map
from ferrule.tvm._expressions import Constructor, ExprLike, Function, GlobalVar, TypeData, as_expr, data_of
from ferrule.tvm._relay import standard
from ferrule.tvm._views import Scope, view

_Key: TypeAlias = str | GlobalVar | types.GlobalTypeVar
_Functions: TypeAlias = Mapping[str, ExprLike] | Mapping[GlobalVar, ExprLike]
_Types: TypeAlias = Mapping[str, TypeData] | Mapping[types.GlobalTypeVar, TypeData]


def _name(key: _Key) -> str:
    if not isinstance(key, str | GlobalVar | types.GlobalTypeVar):
        raise InvalidTypeError(
            f"a definition is named by a string or a global variable, not by a {type_name(key)}"
        )
    return key if isinstance(key, str) else key.name_hint


def as_function(expr: ExprLike) -> Function:
    """Any other expression becomes a function of its free variables."""
    if isinstance(expr := as_expr(expr), Function):
        return expr
    return Function._of(
        ir.Function(ir.free_variables(expr._node).values, expr._node), Scope(expr._scope.relax)
    )


def _globals_in(node: ir.Node) -> list[str]:
    return [used.name for used in ir.walk(node, ir.Global)]


class IRModule(Node):
    _is_inferred = False
    # The weights that an importer made constants: for each name, a function that reads the value.
    _frozen: Mapping[str, Callable[[], ArrayLike]] = {}

    def __init__(
        self,
        functions: _Functions | None = None,
        type_definitions: _Types | None = None,
        attrs: Attrs | Mapping[str, object] | None = None,
        global_infos: Mapping[str, object] | None = None,
    ) -> None:
        self._functions: dict[str, Function] = {
            _name(key): as_function(f) for key, f in (functions or {}).items()
        }
        self._types: dict[str, TypeData] = {_name(key): x for key, x in (type_definitions or {}).items()}
        self._entry, self.attrs, self.global_infos = "main", attrs, global_infos
        self._made: ir.Module | None = None

    @classmethod
    def from_expr(
        cls, expr: ExprLike, functions: _Functions | None = None, type_defs: _Types | None = None
    ) -> Self:
        module = cls(functions, type_defs)
        module["main"] = expr
        return module

    @classmethod
    def _of(cls, module: ir.Module, relax: bool = False) -> Self:
        functions = {name: view(function, Scope(relax)) for name, function in module.functions.items()}
        return cls(functions, {name: data_of(name, data) for name, data in module.types.items()})

    @property
    def _node(self) -> ir.Module:
        if self._made is None:
            self._made = self._only(self._functions)
        return self._made

    def _only(self, names: Iterable[str]) -> ir.Module:
        functions = {name: self._functions[name]._node for name in names}
        return ir.Module(functions, {name: data._node for name, data in self._types.items()})

    def _reachable(self, roots: Iterable[str]) -> list[str]:
        found = list(roots)
        for name in found:
            found += {used for used in _globals_in(self._function(name)._node) if used not in found}
        return found

    def _function(self, key: _Key) -> Function:
        if _name(key) not in self._functions:
            raise InvalidValueError(f"the module has no function @{_name(key)}")
        return self._functions[_name(key)]

    def _with(self, functions: Mapping[str, ExprLike]) -> Self:
        """A copy, with these in the place of its functions."""
        copy = type(self)(functions, self._types, self.attrs, self.global_infos)
        copy._entry, copy._is_inferred, copy._frozen = self._entry, self._is_inferred, self._frozen
        return copy

    def clone(self) -> Self:
        return self._with(self._functions)

    @overload
    def __getitem__(self, var: str | GlobalVar) -> Function: ...

    @overload
    def __getitem__(self, var: types.GlobalTypeVar) -> TypeData: ...

    def __getitem__(self, var: _Key) -> Function | TypeData:
        if isinstance(var, types.GlobalTypeVar):
            return self._types[self.get_global_type_var(var.name_hint).name_hint]
        function = self._function(var)
        return function._seen_in(Scope(function._scope.relax, self._node, _name(var), self._is_inferred))

    def __setitem__(self, var: _Key, val: ExprLike | TypeData) -> None:
        self._made = None
        if isinstance(val, TypeData):
            self._types[_name(var)] = val
        else:
            self._functions[_name(var)] = as_function(val)

    def __delitem__(self, var: _Key) -> None:
        self._function(var)
        self._made = None
        del self._functions[_name(var)]

    def __contains__(self, var: _Key) -> bool:
        return _name(var) in (self._types if isinstance(var, types.GlobalTypeVar) else self._functions)

    def update_func(self, var: _Key, func: ExprLike) -> None:
        self[var] = func

    def update(self, other: "IRModule | _Functions") -> None:
        other = other if isinstance(other, IRModule) else IRModule(other)
        self._functions, self._types, self._made = (
            self._functions | other._functions,
            self._types | other._types,
            None,
        )

    def import_from_std(self, file_to_import: str) -> None:
        self.update(standard_module(file_to_import))

    @property
    def entry_func(self) -> GlobalVar:
        return GlobalVar(self._entry)

    @entry_func.setter
    def entry_func(self, var: _Key) -> None:
        self._entry = _name(var)

    @property
    def functions(self) -> Map[GlobalVar, Function]:
        return Map({var: self[var] for var in self.get_global_vars()})

    def functions_items(self) -> list[tuple[GlobalVar, Function]]:
        return sorted(self.functions.items(), key=lambda item: item[0].name_hint)

    @property
    def type_definitions(self) -> Map[types.GlobalTypeVar, TypeData]:
        return Map({data.header: data for data in self._types.values()})

    def get_global_var(self, name: str) -> GlobalVar:
        return GlobalVar._of(ir.Global(name), Scope(self._function(name)._scope.relax, self._node))

    def get_global_vars(self) -> Array[GlobalVar]:
        return Array(map(self.get_global_var, self._functions))

    def get_global_type_var(self, name: str) -> types.GlobalTypeVar:
        if name not in self._types:
            raise InvalidValueError(f"the module has no type {name}")
        return self._types[name].header

    def get_global_type_vars(self) -> Array[types.GlobalTypeVar]:
        return Array(data.header for data in self._types.values())

    def get_type(self, name: str) -> tuple[Any, ...]:
        """Its global variable, and then its constructors."""
        return self.get_global_type_var(name), *self._types[name].constructors

    def get_constructor(self, tag: int) -> Constructor:
        for data in self._types.values():
            for constructor in data.constructors:
                if constructor.tag == tag:
                    return constructor
        raise InvalidValueError(f"the module has no constructor with the tag {tag}")

    def astext(self, show_meta_data: bool = True, annotate: Callable[[Node], str] | None = None) -> str:
        return ir.to_text(self._node, weights=show_meta_data)

    def script(self, **_options: object) -> str:
        return self.astext(show_meta_data=False)

    __repr__ = script

    def show(self, **_options: object) -> None:
        print(self)


class Module(IRModule):
    """The oldest kind, which checks each function as it is added, if those that it calls are there."""

    _is_inferred = True

    def __setitem__(self, var: _Key, val: ExprLike | TypeData) -> None:
        if not isinstance(val, TypeData):
            trial = IRModule(self._functions | {_name(var): val}, self._types)
            try:
                needed = trial._reachable([_name(var)])
            except InvalidValueError:
                needed = []
            trial._only(needed).check()
        super().__setitem__(var, val)


Source: TypeAlias = IRModule | ExprLike


@functools.cache
def standard_module(file: str) -> IRModule:
    return IRModule._of(standard.definitions(file))


def as_module(source: Source | None) -> IRModule:
    return source if isinstance(source, IRModule) else IRModule.from_expr(as_expr(source))
