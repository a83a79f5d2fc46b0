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
from ferrule.tvm._tir.function import PrimFunc
from ferrule.tvm._views import Scope, view

_Key: TypeAlias = str | GlobalVar | types.GlobalTypeVar
_Functions: TypeAlias = Mapping[str, ExprLike | PrimFunc] | Mapping[GlobalVar, ExprLike | PrimFunc]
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


class KernelVar(GlobalVar):
    """Names a `PrimFunc`, for `call_tir`."""

    def __init__(self, name_hint: str, kernel: PrimFunc) -> None:
        super().__init__(name_hint)
        self._kernel = kernel


class IRModule(Node):
    _is_inferred = False
    _tuning = b""  # A log for its builds.
    # The weights that an importer made constants: for each name, a function that reads the value.
    _frozen: Mapping[str, Callable[[], ArrayLike]] = {}

    def __init__(
        self,
        functions: _Functions | None = None,
        type_definitions: _Types | None = None,
        attrs: Attrs | Mapping[str, object] | None = None,
        global_infos: Mapping[str, object] | None = None,
    ) -> None:
        given = {_name(key): f for key, f in (functions or {}).items()}
        self._functions = {name: as_function(f) for name, f in given.items() if not isinstance(f, PrimFunc)}
        self._kernels = {name: f for name, f in given.items() if isinstance(f, PrimFunc)}
        self._types: dict[str, TypeData] = {_name(key): x for key, x in (type_definitions or {}).items()}
        self._entry, self.attrs, self.global_infos = "main", attrs, global_infos
        self._made: ir.Module | None = None

    @classmethod
    def from_expr(
        cls, expr: ExprLike | PrimFunc, functions: _Functions | None = None, type_defs: _Types | None = None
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
        if self._kernels:
            functions = {
                name: ir.rewrite(f, self._with_own_kernel, ir.OpCall) for name, f in functions.items()
            }
        return ir.Module(functions, {name: data._node for name, data in self._types.items()})

    def _with_own_kernel(self, call: ir.OpCall) -> ir.OpCall:
        """A `call_tir` names a function of its module, which may have been replaced since."""
        name, arguments = PrimFunc.operators.get(call.op, ("", None))
        if (
            arguments is None
            or name not in self._kernels
            or (own := self._kernels[name]._operator(name)) == call.op
        ):
            return call
        if PrimFunc.operators[own][1][1:] != arguments[1:]:
            raise InvalidValueError(f"@{name} has been replaced by a function that takes other arguments")
        return ir.OpCall(own, call.args)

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
        copy._kernels, copy._tuning = dict(self._kernels), self._tuning
        copy._entry, copy._is_inferred, copy._frozen = self._entry, self._is_inferred, self._frozen
        return copy

    def clone(self) -> Self:
        return self._with(self._functions)

    # A name may also give a `PrimFunc`, but this package reads those from `_kernels`.
    @overload
    def __getitem__(self, var: str | GlobalVar) -> Function: ...

    @overload
    def __getitem__(self, var: types.GlobalTypeVar) -> TypeData: ...

    def __getitem__(self, var: _Key) -> Any:
        if isinstance(var, types.GlobalTypeVar):
            return self._types[self.get_global_type_var(var.name_hint).name_hint]
        if _name(var) in self._kernels:
            return self._kernels[_name(var)]
        function = self._function(var)
        return function._seen_in(Scope(function._scope.relax, self._node, _name(var), self._is_inferred))

    def __setitem__(self, var: _Key, val: ExprLike | PrimFunc | TypeData) -> None:
        self._made = None
        if isinstance(val, TypeData):
            self._types[_name(var)] = val
        elif isinstance(val, PrimFunc):
            self._functions.pop(_name(var), None)
            self._kernels[_name(var)] = val
        else:
            self._kernels.pop(_name(var), None)
            self._functions[_name(var)] = as_function(val)

    def __delitem__(self, var: _Key) -> None:
        if self._kernels.pop(_name(var), None) is None:
            self._function(var)
            del self._functions[_name(var)]
        self._made = None

    def __contains__(self, var: _Key) -> bool:
        if isinstance(var, types.GlobalTypeVar):
            return _name(var) in self._types
        return _name(var) in self._functions or _name(var) in self._kernels

    def update_func(self, var: _Key, func: ExprLike | PrimFunc) -> None:
        self[var] = func

    def update(self, other: "IRModule | _Functions") -> None:
        other = other if isinstance(other, IRModule) else IRModule(other)
        for name, value in (other._functions | other._kernels).items():
            IRModule.__setitem__(self, name, value)
        self._types, self._made = self._types | other._types, None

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
        if name in self._kernels:
            return KernelVar(name, self._kernels[name])
        return GlobalVar._of(ir.Global(name), Scope(self._function(name)._scope.relax, self._node))

    def get_global_vars(self) -> Array[GlobalVar]:
        return Array(map(self.get_global_var, [*self._kernels, *self._functions]))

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
        parts = [f"// @{name}\n{kernel}" for name, kernel in self._kernels.items()]
        if self._functions or self._types or not parts:
            parts.append(ir.to_text(self._node, weights=show_meta_data))
        return "\n".join(parts)

    def script(self, **_options: object) -> str:
        return self.astext(show_meta_data=False)

    __repr__ = script

    def show(self, **_options: object) -> None:
        print(self)


class Module(IRModule):
    """The oldest kind, which checks each function as it is added, if those that it calls are there."""

    _is_inferred = True

    def __setitem__(self, var: _Key, val: ExprLike | PrimFunc | TypeData) -> None:
        if not isinstance(val, TypeData | PrimFunc):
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
