"""Parameters that are bound to values when a model is compiled, and new values for them afterwards."""

import functools
import json
import zipfile
from collections.abc import Iterable
from typing import Self

import numpy as np

import ferrule
from ferrule import ir
from ferrule._errors import InvalidValueError, UnsupportedError
from ferrule.tvm import _expressions as expressions
from ferrule.tvm._applied import as_file
from ferrule.tvm._arrays import NDArray, Params, array, load_param_dict, save_param_dict
from ferrule.tvm._json import load_json, save_json
from ferrule.tvm._module import IRModule, Source, as_module
from ferrule.tvm._types import TensorType
from ferrule.tvm._values import to_core


def _is_same(a: object, b: object) -> bool:
    """Bit for bit, so that a NaN is the same as itself."""
    a, b = np.asarray(to_core(a)), np.asarray(to_core(b))
    return bool(a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes())


def bind_params_by_name(func: expressions.Function, params: Params | None) -> expressions.Function:
    """Makes constants of the parameters that have these names."""
    named = [param for param in func.params if param.name_hint in (params or {})]
    if len({param.name_hint for param in named}) < len(named):
        raise InvalidValueError("two parameters that are to be bound have one name")
    values = {param: expressions.Constant(to_core((params or {})[param.name_hint])) for param in named}
    for param, value in values.items():
        if (declared := param._node.type) is not None:
            try:
                ir.infer_type(ir.Narrow(value._node, declared))
            except ferrule.Error as error:
                raise type(error)(f"the value for {param.name_hint!r}: {error}") from None
    if not values:
        return func
    bound: expressions.Function = expressions.bind(func, values)
    bound.attrs = func.attrs
    return bound


def with_params(source: Source, params: Params | None) -> IRModule:
    module = as_module(source).clone()
    for name, value in (params or {}).items():
        if name in module._frozen and not _is_same(value, module._frozen[name]()):
            raise UnsupportedError(
                f"the importer made {name!r} a constant, so params cannot give it another value\n"
                "  hint: from_onnx leaves weights as parameters with freeze_params=False, or in Relax with "
                "keep_params_in_input=True; in a TensorFlow graph, change the node"
            )
    if params:
        module._functions[module._entry] = bind_params_by_name(module._function(module._entry), params)
    return module


def _with_distinct_names(function: ir.Function) -> ir.Function:
    """TVM tells parameters apart by identity, and a model by name. The first of a name keeps it."""
    names = [param.name for param in function.params]
    if len(set(names)) == len(names):
        return function
    for i, name in enumerate(names):
        while name in names[:i] or (name != names[i] and name in names):
            name += "_"
        names[i] = name
    params = [ir.Var(name, param.type) for name, param in zip(names, function.params, strict=True)]
    return ir.Function(params, ir.Call(function, params))


def for_compiling(module: IRModule, name: str) -> ir.Module:
    needed = module._only(module._reachable([name]))
    return ir.Module(needed.functions | {name: _with_distinct_names(needed[name])}, needed.types)


def compile_function(module: IRModule, name: str, target: str, executor: str = "auto") -> ferrule.Model:
    with as_file(module._tuning) as log:
        return ferrule.compile(for_compiling(module, name), target, executor, entry=name, tuning=log)


class Weights:
    """The values that an entry's parameters were bound to, and the module as it was before that.

    A bound value is a constant, which the compiler has packed or folded into others. So the entry is compiled
    again for those that change, this time with them as inputs, and then takes any later values at no cost.
    """

    _DESCRIPTION, _SOURCE, _VALUES = "weights.json", "source.json", "weights.npz"

    def __init__(self, source: IRModule | str, entry: str, target: str, values: dict[str, NDArray]) -> None:
        """The source may be JSON, which is read only if it is needed."""
        self._given, self.entry, self._target, self.values = source, entry, target, values
        self._compiled: tuple[frozenset[str], ferrule.Model] | None = None

    @classmethod
    def of(cls, module: IRModule, target: str, params: Params | None) -> Self | None:
        if not params:
            return None
        values = {name: array(to_core(value)) for name, value in params.items()}
        source = module._with({name: module._function(name) for name in module._reachable([module._entry])})
        return cls(source, module._entry, target, values)

    @functools.cached_property
    def _source(self) -> IRModule:
        source: IRModule = load_json(self._given) if isinstance(self._given, str) else self._given
        source.entry_func = self.entry
        return source

    def holds(self, name: str, value: object) -> bool:
        """Whether that is the value that it was bound to."""
        return name in self.values and _is_same(value, self.values[name])

    def port(self, name: str) -> ferrule.Port:
        """The input that a bound parameter becomes. It keeps its value's dtype and shape."""
        if all(param.name_hint != name for param in self._source._function(self.entry).params):
            raise InvalidValueError(f"{name!r} was among the params, but {self.entry} has no such parameter")
        return ferrule.Port(name, self.values[name].dtype.dtype, self.values[name].shape)

    def model_taking(self, names: Iterable[str]) -> ferrule.Model:
        """The entry, with these parameters as inputs after its own."""
        opened, compiled = frozenset(names), self._compiled
        if compiled is None or compiled[0] != opened:
            module = with_params(
                self._source, {key: x for key, x in self.values.items() if key not in opened}
            )
            function = module._function(self.entry)
            inputs = {
                name: expressions.Var(name, TensorType(self.values[name].shape, self.values[name].dtype))
                for name, _, _ in map(self.port, sorted(opened))
            }
            own = expressions.bind(
                function, {x: inputs[x.name_hint] for x in function.params if x.name_hint in opened}
            )
            module[self.entry] = expressions.Function([*own.params, *inputs.values()], own.body, own.ret_type)
            compiled = self._compiled = opened, compile_function(module, self.entry, self._target)
        return compiled[1]

    def write(self, archive: zipfile.ZipFile) -> None:
        archive.writestr(self._DESCRIPTION, json.dumps({"entry": self.entry, "target": self._target}))
        archive.writestr(
            self._SOURCE, self._given if isinstance(self._given, str) else save_json(self._given)
        )
        archive.writestr(self._VALUES, bytes(save_param_dict(self.values)))

    @classmethod
    def read(cls, archive: zipfile.ZipFile) -> Self | None:
        if cls._DESCRIPTION not in archive.namelist():
            return None
        description, values = json.loads(archive.read(cls._DESCRIPTION)), archive.read(cls._VALUES)
        source = archive.read(cls._SOURCE).decode()
        return cls(source, description["entry"], description["target"], load_param_dict(values))
