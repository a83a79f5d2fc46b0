"""Modules, and the containers that hold them and their parameters."""

from collections import UserDict, UserList
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from ferrule._arguments import type_name
from ferrule._errors import InvalidValueError
from ferrule.tvm._base import refuse_options
from ferrule.tvm._module import IRModule
from ferrule.tvm._nn.export import Effect, MethodSpec, ModuleSpec, TorchModule, export
from ferrule.tvm._nn.tensors import Parameter

_T = TypeVar("_T")


class Module:
    def _members(self) -> Iterable[tuple[object, object]]:
        return vars(self).items()

    def _all(self, kind: type[_T], prefix: str = "") -> Iterator[tuple[str, _T]]:
        """By their dotted paths."""
        for name, member in self._members():
            if isinstance(member, kind):
                yield f"{prefix}{name}", member
            elif isinstance(member, Module):
                yield from member._all(kind, f"{prefix}{name}.")

    def named_parameters(self, prefix: str = "") -> Iterator[tuple[str, Parameter]]:
        return self._all(Parameter, prefix)

    def parameters(self) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters())

    def state_dict(
        self, *, prefix: str = "", destination: dict[str, Parameter] | None = None
    ) -> dict[str, Parameter]:
        destination = {} if destination is None else destination
        destination.update(self.named_parameters(prefix))
        return destination

    def load_state_dict(
        self, state_dict: Mapping[str, Parameter], strict: bool = True
    ) -> tuple[list[str], list[str]]:
        """Gives the names that were missing, and those that were not expected."""
        own = self.state_dict()
        missing, unexpected = [x for x in own if x not in state_dict], [x for x in state_dict if x not in own]
        if strict and (missing or unexpected):
            raise KeyError(f"the state lacks {missing}, and the module lacks {unexpected}")
        for name in own.keys() & state_dict.keys():
            if state_dict[name].data is None:
                raise InvalidValueError(f"the parameter {name} has no data")
            own[name].data = state_dict[name].data
        return missing, unexpected

    def forward(self, *args: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type_name(self)} has no method forward")

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.forward(*args, **keywords)

    def to(self, dtype: str | None = None) -> None:
        for _, member in self._members():
            if isinstance(member, Module | Parameter | Effect):
                member.to(dtype=dtype)
        if dtype is not None and isinstance(vars(self).get("dtype"), str):
            self.dtype = dtype

    def export_tvm(
        self, spec: Mapping[str, MethodSpec] | ModuleSpec, debug: bool = False, allow_extern: bool = False
    ) -> (
        tuple[IRModule, list[tuple[str, Parameter]]] | tuple[IRModule, list[tuple[str, Parameter]], list[Any]]
    ):
        refuse_options("export_tvm", debug=debug)
        weights = self.state_dict()
        module = export(ModuleSpec.from_raw(spec, self), weights, dict(self._all(Effect)))
        return (module, list(weights.items()), []) if allow_extern else (module, list(weights.items()))

    def jit(
        self,
        spec: Mapping[str, MethodSpec] | ModuleSpec,
        device: Any = "cpu",
        pipeline: str = "default_build",
        out_format: str = "torch",
        debug: bool = False,
    ) -> TorchModule:
        """`debug` only lets a method print, and no such function is offered."""
        refuse_options("jit", pipeline=not isinstance(pipeline, str), out_format=out_format != "torch")
        return TorchModule(
            ModuleSpec.from_raw(spec, self), self.state_dict(), dict(self._all(Effect)), device
        )


class ParameterList(Module, UserList[Any]):
    def _members(self) -> Iterable[tuple[object, object]]:
        return enumerate(self.data)


class ModuleList(ParameterList):
    def forward(self, x: Any) -> Any:
        for module in self.data:
            x = module(x)
        return x


class ParameterDict(Module, UserDict[str, Any]):
    def _members(self) -> Iterable[tuple[object, object]]:
        return self.data.items()


class ModuleDict(ParameterDict):
    pass
