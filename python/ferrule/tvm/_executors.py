"""Running programs: `create_executor`, and the virtual machine of both Relay and Relax."""

import functools
import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import ferrule
from ferrule import ir
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.tvm import _expressions as expressions
from ferrule.tvm._base import Node
from ferrule.tvm._devices import Target, ferrule_target
from ferrule.tvm._libraries import BenchmarkResult, Module, measure, read_module
from ferrule.tvm._module import IRModule, as_module
from ferrule.tvm._values import from_core, to_core


def bind_params_by_name(func: Any, params: Mapping[str, Any] | None) -> Any:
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
    return expressions.bind(func, values) if values else func


def with_params(source: Any, params: Mapping[str, Any] | None) -> IRModule:
    module = as_module(source).clone()
    if params:
        module._functions[module._entry] = bind_params_by_name(module._function(module._entry), params)
    return module


def compile_function(module: IRModule, name: str, target: str, executor: str = "auto") -> ferrule.Model:
    return ferrule.compile(module._only(module._reachable([name])), target, executor, entry=name)


def in_order(model: ferrule.Model, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> list[Any]:
    names = [port.name for port in model.inputs]
    if len(args) > len(names) or set(keywords) != set(names[len(args) :]):
        given = [f"{len(args)} by position", *map(repr, keywords)]
        raise InvalidTypeError(f"the function takes ({', '.join(names)}), but was given {', '.join(given)}")
    return [*args, *(keywords[name] for name in names[len(args) :])]


def _constructors(module: IRModule) -> dict[str, Any]:
    return {own.name_hint: own for data in module._types.values() for own in data.constructors}


def _tags(module: IRModule) -> dict[str, int]:
    return {name: constructor.tag for name, constructor in _constructors(module).items()}


class Executor(Node):
    def __init__(self, kind: str, mod: Any, target: Any) -> None:
        if kind not in ("debug", "graph", "vm", "aot"):
            raise InvalidValueError(f"there is no executor {kind!r}; there are debug, graph and vm")
        self.mod, self._kind, self._target = (
            IRModule() if mod is None else as_module(mod),
            kind,
            ferrule_target(target),
        )

    def evaluate(self, expr: Any = None, binds: Mapping[Any, Any] | None = None) -> Any:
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

        def call(*args: Any, **keywords: Any) -> Any:
            return from_core(
                model(*(to_core(x, tags, self.evaluate) for x in in_order(model, args, keywords))), shown
            )

        return call


def create_executor(
    kind: str = "debug",
    mod: Any = None,
    device: Any = None,
    target: Any = "llvm",
    params: Any = None,
    *,
    ctx: Any = None,
) -> Executor:
    return Executor(kind, with_params(mod, params) if params else mod, target)


class Executable(Module, kind="vm"):
    """The details are the constructors' tags. The entry is compiled at once, and the rest when called."""

    _source: tuple[IRModule, str] | None = None

    @classmethod
    def _of(cls, module: IRModule, target: Any) -> Self:
        executable = cls({}, _tags(module))
        executable._source = module, ferrule_target(target)
        if module._entry in module:
            executable._model(module._entry)
        else:
            module._node.check()
        return executable

    def _model(self, name: str) -> ferrule.Model:
        if name not in self._models:
            self.get_function(name)
            assert self._source is not None
            self._models[name] = compile_function(self._source[0], name, self._source[1])
        return self._models[name]

    def _all_models(self) -> Mapping[str, ferrule.Model]:
        """Any function of Relax is an entry point."""
        for name, function in self._source[0]._functions.items() if self._source else ():
            if function._scope.relax:
                self._model(name)
        return self._models

    def _call(self, name: str, /, *args: Any, **keywords: Any) -> Any:
        model = self._model(name)
        return from_core(
            model(*(to_core(x, self._details) for x in in_order(model, args, keywords))), self._details
        )

    def _functions(self) -> Mapping[str, Callable[..., Any]]:
        return {name: functools.partial(self._call, name) for name in self.globals}

    @property
    def globals(self) -> list[str]:
        return list(self._source[0]._functions if self._source else self._models)

    @property
    def mod(self) -> Self:
        return self

    lib = module = mod

    def jit(self, **_options: Any) -> Self:
        return self

    def save(self) -> tuple[bytearray, Self]:
        """Each of the two is the whole."""
        self._write(file := io.BytesIO())
        return bytearray(file.getvalue()), self

    @staticmethod
    def load_exec(bytecode: bytes | bytearray, lib: Any) -> Module:
        return read_module(io.BytesIO(bytecode), "the bytecode")

    def get_function_params(self, func_name: str) -> list[str]:
        return [port.name for port in self._model(func_name).inputs]


def compile(mod: Any, target: Any = None, target_host: Any = None, params: Any = None) -> Executable:
    return Executable._of(with_params(mod, params), target)


def build(mod: Any, target: Any = None, params: Any = None, *_pipelines: Any, **_options: Any) -> Executable:
    """Relax's."""
    return Executable._of(with_params(mod, params), target)


class VMCompiler(Node):
    _params: Mapping[str, Any] | None = None

    def set_params(self, params: Mapping[str, Any]) -> None:
        self._params = params

    def get_params(self) -> dict[str, Any]:
        return {}

    def compile(self, mod: Any, target: Target | str | None = None, target_host: Any = None) -> Executable:
        self._executable = compile(mod, target, params=self._params)
        return self._executable

    lower = compile

    def codegen(self) -> None:
        """`lower` has done it."""

    def get_exec(self) -> Executable:
        return self._executable


class VirtualMachine(Module):
    def __init__(self, exe: Any, device: Any = None, memory_cfg: Any = None, **_options: Any) -> None:
        if not isinstance(exe, Executable):
            raise InvalidTypeError("a VirtualMachine takes what relay.vm.compile or relax.build gives")
        self._executable, self.module = exe, self
        self._inputs: dict[str, tuple[tuple[Any, ...], dict[str, Any]]] = {}
        self._outputs: dict[str, Any] = {}

    def _functions(self) -> Mapping[str, Callable[..., Any]]:
        methods = {name: getattr(self, name) for name in ("invoke", "invoke_stateful", "set_input")}
        return methods | dict(self._executable._functions())

    def init(self, ctx: Any) -> None:
        """The target has chosen the device."""

    def load_params(self, params: Any) -> None:
        if params:
            raise InvalidValueError("the parameters must be given when compiling, or as inputs")

    def set_input(self, func_name: str, /, *args: Any, **keywords: Any) -> None:
        self._inputs[func_name] = args, keywords

    def invoke(self, func_name: str, /, *args: Any, **keywords: Any) -> Any:
        if args or keywords:
            self.set_input(func_name, *args, **keywords)
        args, keywords = self._inputs.get(func_name, ((), {}))
        self._outputs[func_name] = self._executable._call(func_name, *args, **keywords)
        return self._outputs[func_name]

    def invoke_stateful(self, func_name: str, /, *args: Any, **keywords: Any) -> None:
        self.invoke(func_name, *args, **keywords)

    def run(self, *args: Any, **keywords: Any) -> Any:
        return self.invoke("main", *args, **keywords)

    def get_outputs(self, func_name: str | None = None) -> Any:
        """Relax names the function. Relay does not, and gets a list."""
        if (func_name or "main") not in self._outputs:
            raise InvalidValueError(f"{func_name or 'main'} has not been run")
        return self._outputs[func_name] if func_name else list(leaves(self._outputs["main"]))

    def benchmark(
        self,
        device: Any,
        *args: Any,
        func_name: str = "main",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: Any = None,
        end_to_end: bool = False,
        **keywords: Any,
    ) -> BenchmarkResult:
        return measure(lambda: self.invoke(func_name, *args, **keywords), number, repeat, min_repeat_ms)


def leaves(value: Any) -> Iterator[Any]:
    """The tensors in nested tuples."""
    if hasattr(type(value), "fields"):
        for field in value:
            yield from leaves(field)
    else:
        yield value
