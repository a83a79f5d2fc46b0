"""Running programs: `create_executor`, and the virtual machine of both Relay and Relax."""

import functools
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

import ferrule
from ferrule import ir
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.tvm import _expressions as expressions
from ferrule.tvm._arrays import NDArray, Params, array, borrowed, load_param_dict
from ferrule.tvm._base import Node, refuse_options
from ferrule.tvm._devices import Device, Devices, check_devices
from ferrule.tvm._expressions import Constructor
from ferrule.tvm._kernels import build_loops
from ferrule.tvm._libraries import BenchmarkResult, Module, measure, read_module
from ferrule.tvm._module import IRModule, Source, as_module
from ferrule.tvm._targets import Target, TargetLike, Targets, device_type, ferrule_target
from ferrule.tvm._tir.function import PrimFunc
from ferrule.tvm._transforms import get_pipeline
from ferrule.tvm._values import from_core, to_core, with_shapes
from ferrule.tvm._weights import Weights, compile_function, with_params


def in_order(model: ferrule.Model, args: tuple[object, ...], keywords: Mapping[str, object]) -> list[object]:
    names = [port.name for port in model.inputs]
    if len(args) > len(names) or set(keywords) != set(names[len(args) :]):
        given = [f"{len(args)} by position", *map(repr, keywords)]
        raise InvalidTypeError(f"the function takes ({', '.join(names)}), but was given {', '.join(given)}")
    return [*args, *(keywords[name] for name in names[len(args) :])]


def _constructors(module: IRModule) -> dict[str, Constructor]:
    return {own.name_hint: own for data in module._types.values() for own in data.constructors}


def _tags(module: IRModule) -> dict[str, int]:
    return {name: constructor.tag for name, constructor in _constructors(module).items()}


class Executor(Node):
    def __init__(self, kind: str, mod: Source | None, target: Targets) -> None:
        if kind not in ("debug", "graph", "vm", "aot"):
            raise InvalidValueError(f"there is no executor {kind!r}; there are debug, graph and vm")
        self.mod, self._kind, self._target = (
            IRModule() if mod is None else as_module(mod),
            kind,
            ferrule_target(target),
        )

    def evaluate(
        self,
        expr: expressions.ExprLike | None = None,
        binds: Mapping[expressions.Var, expressions.Expr | ArrayLike] | None = None,
    ) -> Any:
        """Gives a callable for a function, and a value for anything else."""
        expr = self.mod.entry_func if expr is None else expressions.as_expr(expr)
        if binds:
            values = {
                var: x if isinstance(x, expressions.Expr) else expressions.Constant(x)
                for var, x in binds.items()
            }
            expr = expressions.bind(expr, values)
        if isinstance(expr, expressions.GlobalVar):
            return self._callable(self.mod, expr.name_hint)
        is_function, name = isinstance(expr, expressions.Function), "evaluated"
        while name in self.mod:
            name += "_"
        module = self.mod._with(
            self.mod._functions | {name: expr if is_function else expressions.Function([], expr)}
        )
        return self._callable(module, name) if is_function else self._callable(module, name)()

    def _callable(self, module: IRModule, name: str) -> Callable[..., Any]:
        executor = (
            "vm"
            if self._kind == "vm"
            else "debug"
            if (self._kind, self._target) == ("debug", "cpu")
            else "auto"
        )
        model, tags = compile_function(module, name, self._target, executor), _tags(module)
        shown = tags if self._kind == "vm" else _constructors(module)

        def call(*args: object, **keywords: object) -> Any:
            given = map(_for_port, in_order(model, args, keywords), model.inputs)
            return from_core(model(*(to_core(x, tags, self.evaluate) for x in given)), shown)

        return call


def create_executor(
    kind: str = "debug",
    mod: Source | None = None,
    device: Devices | None = None,
    target: Targets = "llvm",
    params: Params | None = None,
    *,
    ctx: Devices | None = None,
) -> Executor:
    executor = Executor(kind, with_params(as_module(mod), params) if params else mod, target)
    check_devices(device or ctx, device_type(executor._target))
    return executor


class Executable(Module, kind="vm"):
    """The details are the constructors' tags. The entry is compiled at once, and the rest when called."""

    _source: tuple[IRModule, str] | None = None

    @classmethod
    def _of(cls, source: Source, target: str, params: Params | None) -> Self:
        module = with_params(source, params)
        executable = cls({}, _tags(module), Weights.of(as_module(source), target, params))
        executable._source, executable.entry_name = (module, target), module._entry
        if module._entry in module:
            executable._model(module._entry)
        else:
            module._node.check()
        return executable

    def _model(self, name: str) -> ferrule.Model:
        if name not in self._models:
            if self._source is None or name not in self.globals:
                raise InvalidValueError(
                    f"the module has no function {name!r}; it has {', '.join(map(repr, self.globals))}"
                )
            self._models[name] = compile_function(self._source[0], name, self._source[1])
        return self._models[name]

    def _all_models(self) -> Mapping[str, ferrule.Model]:
        """Any function of Relax is an entry point."""
        for name, function in self._source[0]._functions.items() if self._source else ():
            if function._scope.relax:
                self._model(name)
        return self._models

    def _device_type(self) -> str:
        return device_type(self._source[1]) if self._source else super()._device_type()

    def _call(self, name: str, /, *args: object, **keywords: object) -> Any:
        """The keywords may give new values to the parameters that were bound."""
        model = self._model(name)
        if (weights := self._weights) is not None and name == weights.entry:
            keywords = {key: x for key, x in keywords.items() if not weights.holds(key, x)}
            if changed := keywords.keys() & weights.values.keys():
                model = weights.model_taking(changed)
        result = model(*(to_core(x, self._details) for x in in_order(model, args, keywords)))
        return with_shapes(from_core(result, self._details), self._result_type(name))

    def _result_type(self, name: str) -> ir.Type | None:
        """Of a function of Relax, if its source is at hand."""
        if name not in self._result_types and self._source and self._source[0]._function(name)._scope.relax:
            self._result_types[name] = self._source[0][name].ty.ret._node
        return self._result_types.get(name)

    @functools.cached_property
    def _result_types(self) -> dict[str, ir.Type]:
        return {}

    def stats(self) -> str:
        return "\n".join(f"{name}: {model!r}" for name, model in self._all_models().items())

    def _functions(self) -> Mapping[str, Callable[..., object]]:
        return {"stats": self.stats} | {name: functools.partial(self._call, name) for name in self.globals}

    @property
    def globals(self) -> list[str]:
        return list(self._source[0]._functions if self._source else self._models)

    @property
    def mod(self) -> Self:
        return self

    lib = module = mod

    def jit(self, **_options: object) -> Self:
        return self

    def save(self) -> tuple[bytearray, Self]:
        """Each of the two is the whole."""
        self._write(file := io.BytesIO())
        return bytearray(file.getvalue()), self

    @staticmethod
    def load_exec(bytecode: bytes | bytearray, lib: Module) -> Module:
        return read_module(io.BytesIO(bytecode), "the bytecode")

    def get_function_params(self, func_name: str) -> list[str]:
        return [port.name for port in self._model(func_name).inputs]


def compile(
    mod: Source,
    target: Targets | None = None,
    target_host: TargetLike | None = None,
    params: Params | None = None,
) -> Executable:
    return Executable._of(mod, ferrule_target(target, target_host), params)


def build(
    mod: Source,
    target: TargetLike | None = None,
    params: Params | None = None,
    relax_pipeline: str | Callable[[IRModule], IRModule] | None = "default",
    tir_pipeline: object = "default",
    exec_mode: str = "bytecode",
    *,
    system_lib: bool | None = None,
    pipeline: str | Callable[[IRModule], IRModule] | None = None,
) -> Executable:
    """Relax's. `pipeline` is the older name of `relax_pipeline`. Each `exec_mode` gives the same results."""
    refuse_options("build", tir_pipeline=callable(tir_pipeline), system_lib=system_lib)
    own_target = ferrule_target(target)
    if step := pipeline or relax_pipeline:
        with Target(target or Target.current() or "llvm"):
            mod = (get_pipeline(step) if isinstance(step, str) else step)(as_module(mod))
    return Executable._of(mod, own_target, params)


def compile_any(
    mod: Source | PrimFunc, target: TargetLike | None = None, *args: Any, **options: Any
) -> Module:
    """`tvm.compile`, which also takes TensorIR alone."""
    if isinstance(mod, PrimFunc) or (isinstance(mod, IRModule) and mod._kernels and not mod._functions):
        return build_loops(mod, target, options.get("tir_pipeline"))
    return build(mod, target, *args, **options)


class VMCompiler(Node):
    _params: Params | None = None

    def set_params(self, params: Params) -> None:
        self._params = params

    def get_params(self) -> dict[str, NDArray]:
        return {name: array(value) for name, value in (self._params or {}).items()}

    def compile(
        self, mod: Source, target: Target | str | None = None, target_host: TargetLike | None = None
    ) -> Executable:
        self._executable = compile(mod, target, target_host, self._params)
        return self._executable

    lower = compile

    def codegen(self) -> None:
        """`lower` has done it."""

    def get_exec(self) -> Executable:
        return self._executable


def kept(value: Any) -> Any:
    """As in TVM, the machine keeps an `NDArray` itself, and a copy of any other array."""
    if type(value) in (tuple, list):
        return type(value)(map(kept, value))
    return np.array(value) if hasattr(type(value), "__array__") and not isinstance(value, NDArray) else value


def _for_port(value: object, port: ferrule.Port | None) -> object:
    """A numpy array takes the input's dtype, unless that changes a number by more than a float's rounding."""
    if (
        port is None
        or port.dtype is None
        or not isinstance(value, np.ndarray)
        or value.dtype.kind not in "biuf"
    ):
        return value
    with np.errstate(invalid="ignore"):
        result = value.astype(port.dtype, copy=False)
    return result if port.dtype.kind == "f" or np.array_equal(result, value) else value


class VirtualMachine(Module):
    def __init__(
        self,
        exe: Module,
        device: Devices | None = None,
        memory_cfg: str | Mapping[Device, str] | None = None,
        profile: bool = False,
    ) -> None:
        """How memory is pooled, and whether a profile could be taken, change no result."""
        if not isinstance(exe, Executable):
            raise InvalidTypeError("a VirtualMachine takes what relay.vm.compile or relax.build gives")
        self._executable, self.module = exe, self
        self._params: dict[str, ArrayLike] = {}
        self._inputs: dict[str, dict[str, object]] = {}
        self._outputs: dict[str | None, Any] = {}  # None stands for the function that ran last.
        self.init(device)

    def _functions(self) -> Mapping[str, Callable[..., object]]:
        names = ("invoke", "invoke_stateful", "set_input", "set_one_input", "get_input_index")
        return {name: getattr(self, name) for name in names} | {
            name: functools.partial(self._call, name) for name in self._executable.globals
        }

    def init(self, ctx: Devices | None) -> None:
        check_devices(ctx, self._executable._device_type())

    def _ports(self, func_name: str) -> dict[str, ferrule.Port]:
        return {port.name: port for port in self._executable._model(func_name).inputs}

    def _named(
        self, func_name: str, args: tuple[object, ...], keywords: Mapping[str, object]
    ) -> dict[str, object]:
        """The arguments by position pass over the parameters that `load_params` gave."""
        names = list(self._ports(func_name))
        if len(args) < len(names):
            names = [name for name in names if name not in self._params]
        if len(args) > len(names) or keywords.keys() & names[: len(args)]:
            in_order(self._executable._model(func_name), args, keywords)
        return dict(zip(names, args, strict=False)) | dict(keywords)

    def _call(self, func_name: str, /, *args: object, **keywords: object) -> Any:
        known = self._names_for(func_name)
        loaded = {name: value for name, value in self._params.items() if name in known}
        return self._executable._call(func_name, **(loaded | self._named(func_name, args, keywords)))

    def _names_for(self, func_name: str) -> list[str]:
        """Its inputs, and the parameters that were bound in it."""
        weights = self._executable._weights
        return [*self._ports(func_name), *(weights.values if weights and weights.entry == func_name else ())]

    def _check_names(self, func_name: str, names: Iterable[str]) -> None:
        known = self._names_for(func_name)
        if unknown := [name for name in names if name not in known]:
            raise InvalidValueError(
                f"{func_name} has no input {unknown[0]!r}; it has {', '.join(map(repr, known))}"
            )

    def load_params(self, params: Params | bytes | bytearray) -> None:
        """They serve every later call of the entry that leaves them out."""
        values = params if isinstance(params, Mapping) else load_param_dict(params)
        self._check_names(self._executable.entry_name, values)
        self._params |= {name: np.array(value) for name, value in values.items()}
        for name in values:
            self._inputs.get(self._executable.entry_name, {}).pop(name, None)

    def get_input_index(self, input_name: str, func_name: str = "main") -> int:
        return next((i for i, name in enumerate(self._ports(func_name)) if name == input_name), -1)

    def set_input(self, func_name: str, /, *args: object, **keywords: object) -> None:
        self._inputs[func_name] = {}
        for name, value in self._named(func_name, args, keywords).items():
            self.set_one_input(func_name, name, value)

    def set_one_input(self, func_name: str, /, *key_and_value: Any, **keywords: object) -> None:
        ports = self._ports(func_name)
        for key, value in [key_and_value] if key_and_value else keywords.items():
            name = key if isinstance(key, str) else dict(enumerate(ports)).get(key, key)
            self._check_names(func_name, [name])
            self._inputs.setdefault(func_name, {})[name] = _for_port(kept(value), ports.get(name))

    def invoke(self, func_name: str, /, *args: object, **keywords: object) -> Any:
        if args or keywords:
            given = self._named(func_name, args, keywords)
            self._inputs[func_name] = {name: kept(value) for name, value in given.items()}
        result = self._call(func_name, **self._inputs.get(func_name, {}))
        self._outputs[func_name] = self._outputs[None] = result
        return result

    def invoke_stateful(self, func_name: str, /, *args: object, **keywords: object) -> None:
        self.invoke(func_name, *args, **keywords)

    def invoke_with_outputs(
        self, func_name: str, input_args: Mapping[str, object], output_args: Sequence[ArrayLike]
    ) -> None:
        results = list(leaves(self.invoke(func_name, **input_args)))
        if len(output_args) != len(results):
            raise InvalidValueError(f"{func_name} has {len(results)} outputs, not {len(output_args)}")
        for i, (given, result) in enumerate(zip(output_args, results, strict=True)):
            borrowed(given, result.dtype, result.shape, f"output {i}").copyfrom(result)

    def run(self, *args: object, **keywords: object) -> Any:
        return self.invoke("main", *args, **keywords)

    def get_outputs(self, func_name: str | None = None) -> Any:
        """Relax names the function. Relay does not, and gets a list from the one that ran last."""
        if func_name not in self._outputs:
            raise InvalidValueError(f"{func_name or 'the machine'} has not been run")
        return self._outputs[func_name] if func_name else list(leaves(self._outputs[None]))

    def benchmark(
        self,
        device: Devices,
        *args: object,
        func_name: str = "main",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        end_to_end: bool = False,
        **keywords: object,
    ) -> BenchmarkResult:
        return measure(lambda: self.invoke(func_name, *args, **keywords), number, repeat, min_repeat_ms)


def leaves(value: Any) -> Iterator[Any]:
    """The tensors in nested tuples."""
    if hasattr(type(value), "fields"):
        for field in value:
            yield from leaves(field)
    else:
        yield value
