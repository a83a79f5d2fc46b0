"""Specs, and the function of Relax that a method becomes when it is called on what they describe."""

import importlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.tvm import _expressions as relay
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import Node
from ferrule.tvm._executors import VirtualMachine, build
from ferrule.tvm._module import IRModule
from ferrule.tvm._nn.tensors import Parameter, Size, Tensor, builder, unwrapped
from ferrule.tvm._relax import expressions as relax
from ferrule.tvm._relax.builder import BlockBuilder
from ferrule.tvm._relax.types import ShapeType, TensorType
from ferrule.tvm._targets import Target
from ferrule.tvm._transforms import BindParams
from ferrule.tvm._types import TupleType, Type
from ferrule.tvm._values import ADT

_INITIALISER = "_initialize_effect"


class IntSpec(Node):
    """A size, which callers pass as a shape of one dimension."""


class TensorSpec(Node):
    """A name in its shape is a size that is left open."""

    def __init__(self, shape: Iterable[Size], dtype: str) -> None:
        self.shape, self.dtype = list(shape), dtype


class Effect(Node):
    """State, which each method takes after its arguments and gives back beside its result."""

    def emit_init(self, name_hint: str, builder: BlockBuilder) -> list[relay.Expr]:
        raise NotImplementedError

    def create(self, name_hint: str) -> list[relay.Var]:
        raise NotImplementedError

    def set_state(self, state_vars: Sequence[relay.Expr]) -> None:
        raise NotImplementedError

    def finalize(self) -> list[relay.Expr]:
        raise NotImplementedError

    def to(self, dtype: str | None = None) -> None:
        pass


MethodSpec: TypeAlias = Mapping[str, Any]


class ModuleSpec(NamedTuple):
    module: Any
    methods: Mapping[str, MethodSpec]

    @staticmethod
    def from_raw(spec: "Mapping[str, MethodSpec] | ModuleSpec", module: Any) -> "ModuleSpec":
        return spec if isinstance(spec, ModuleSpec) else ModuleSpec(module, spec)


def _is_int(spec: object) -> bool:
    return spec in (int, "int", IntSpec) or isinstance(spec, IntSpec)


def _in_order(method: Callable[..., object], spec: MethodSpec) -> dict[str, Any]:
    """The specs of the arguments, as the method lists them."""
    names = inspect.signature(method).parameters
    if unknown := spec.keys() - {*names, "$"}:
        raise InvalidValueError(f"{method.__name__} has no parameter {min(unknown)!r}")
    return {name: spec[name] for name in names if name in spec}


class _Signature:
    """The parameters of one function. A size's name means the same in all of them."""

    def __init__(self) -> None:
        self.params: list[relay.Var] = []
        self._sizes: dict[str, scalars.Var] = {}

    def _size(self, size: Size) -> int | scalars.PrimExpr:
        name = size.name if isinstance(size, scalars.Var) else size
        return self._sizes.setdefault(name, scalars.Var(name, "int64")) if isinstance(name, str) else name

    def type_of(self, name: str, spec: Any) -> Type:
        if isinstance(spec, TensorSpec | Parameter):
            return TensorType([self._size(size) for size in spec.shape], spec.dtype)
        if isinstance(spec, list | tuple):
            return TupleType([self.type_of(f"{name}_{i}", item) for i, item in enumerate(spec)])
        if not _is_int(spec):
            raise InvalidTypeError(
                f"the spec of {name} must be a Tensor, an Int or a tuple, not a {type_name(spec)}"
            )
        return ShapeType([self._size(name)])

    def argument(self, name: str, spec: Any) -> Any:
        def value(expr: relay.Expr, spec: Any) -> Any:
            if isinstance(spec, list | tuple):
                return type(spec)(value(builder().emit(expr[i]), item) for i, item in enumerate(spec))
            return expr.ty.values[0] if _is_int(spec) else Tensor(_expr=expr)

        self.params.append(relax.Var(name, self.type_of(name, spec)))
        return value(self.params[-1], spec)

    def group(self, name: str, mode: str, members: Sequence[relay.Var]) -> Sequence[relay.Expr]:
        """They are parameters each, or the fields of one, or else must go unused."""
        if mode not in ("plain", "packed", "none"):
            raise InvalidValueError(f"a mode is plain, packed or none, not {mode!r}")
        if mode == "packed":
            self.params.append(whole := relax.Var(name, TupleType([member.ty for member in members])))
            return [builder().emit(whole[i], member.name_hint) for i, member in enumerate(members)]
        self.params += members if mode == "plain" else []
        return members


def _mode(spec: MethodSpec, kind: str) -> str:
    return str(spec.get("$", {}).get(f"{kind}_mode", "plain"))


def _emit_method(
    into: BlockBuilder,
    name: str,
    method: Callable[..., object],
    spec: MethodSpec,
    weights: Mapping[str, Parameter],
    effects: Mapping[str, Effect],
) -> None:
    signature = _Signature()
    with into.function(name):
        with into.dataflow():
            arguments = {own: signature.argument(own, x) for own, x in _in_order(method, spec).items()}
            states = {effect: effect.create(own) for own, effect in effects.items()}
            members = [var for state in states.values() for var in state]
            pending = iter(signature.group("packed_effects", _mode(spec, "effect"), members))
            for effect, state in states.items():
                effect.set_state([next(pending) for _ in state])
            into._top.attrs["num_input"] = len(signature.params)
            members = [relax.Var(own, signature.type_of(own, weight)) for own, weight in weights.items()]
            given = signature.group("packed_params", _mode(spec, "param"), members)
            for weight, value in zip(weights.values(), given, strict=True):
                weight._expr = value
            result = unwrapped(method(**arguments))
            finals = [value for effect in effects.values() for value in effect.finalize()]
            output = into.emit_output(
                [result, finals] if finals and _mode(spec, "effect") != "none" else result
            )
        into.emit_func_output(output, signature.params)


def export(spec: ModuleSpec, weights: Mapping[str, Parameter], effects: Mapping[str, Effect]) -> IRModule:
    into = BlockBuilder()
    if effects:
        with into.function(_INITIALISER, []):
            into.emit_func_output(
                [x for name, effect in effects.items() for x in effect.emit_init(name, into)]
            )
    for name, method_spec in spec.methods.items():
        _emit_method(into, name, getattr(spec.module, name), method_spec, weights, effects)
    return into.get()


class TorchModule:
    """What `jit` gives: methods over PyTorch's tensors, with the weights compiled in and the state kept."""

    def __init__(
        self, spec: ModuleSpec, weights: Mapping[str, Parameter], effects: Mapping[str, Effect], device: Any
    ) -> None:
        values = {name: weight.data for name, weight in weights.items() if weight.data is not None}
        if absent := weights.keys() - values.keys():
            raise InvalidValueError(f"jit needs data for each parameter, and {min(absent)} has none")
        plain = {name: {**method, "$": {}} for name, method in spec.methods.items()}
        module = export(ModuleSpec(spec.module, plain), weights, effects)
        for name in spec.methods:
            module = BindParams(name, values)(module)
        self.spec, self.vm = spec, VirtualMachine(build(module, Target.from_device(device)))
        self.effects = list(self.vm[_INITIALISER]()) if effects else []

    def __getitem__(self, method_name: str) -> Callable[..., Any]:
        function, torch = self.vm[method_name], importlib.import_module("torch")

        def given(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return tuple(map(given, value))
            return np.array([value], np.int64) if isinstance(value, int) else value.detach()

        def taken(value: Any) -> Any:
            return [taken(x) for x in value] if isinstance(value, ADT) else torch.from_dlpack(value)

        def call(*args: object) -> Any:
            result = function(*map(given, args), *self.effects)
            if self.effects:
                result, self.effects = result[0], list(result[1])
            return taken(result)

        return call
