"""Passes as objects, and the context that chooses among them."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.tvm._base import Node, refuse_options
from ferrule.tvm._expressions import ExprLike, Function
from ferrule.tvm._module import IRModule


class PassInfo(NamedTuple):
    opt_level: int
    name: str
    required: Sequence[str] = ()


class PassInstrument(Node):
    """It watches the passes that run in a context. A subclass overrides what it needs."""

    def enter_pass_ctx(self) -> None:
        pass

    def exit_pass_ctx(self) -> None:
        pass

    def should_run(self, mod: IRModule, info: PassInfo) -> bool:
        return True

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        pass

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        pass


class PassContext(Node):
    """It decides which passes of a `Sequential` run. Building always optimises fully."""

    _entered: ClassVar[list["PassContext"]] = []

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[PassInstrument] | None = None,
        config: Mapping[str, object] | None = None,
        **_older: object,
    ) -> None:
        self.opt_level, self.config, self.instruments = opt_level, dict(config or {}), list(instruments or ())
        refuse_options(
            "PassContext", **{key: x for key, x in self.config.items() if key.endswith("add_lower_pass")}
        )
        self.required_pass, self.disabled_pass = list(required_pass or ()), list(disabled_pass or ())

    @staticmethod
    def current() -> "PassContext":
        return PassContext._entered[-1] if PassContext._entered else _outermost

    def __enter__(self) -> Self:
        self._start_instruments()
        self._entered.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.pop()
        self._stop_instruments()

    def override_instruments(self, instruments: Iterable[PassInstrument]) -> None:
        self._stop_instruments()
        self.instruments = list(instruments)
        self._start_instruments()

    # When an instrument fails to start or to stop, the context is left with none.

    def _start_instruments(self) -> None:
        instruments, self.instruments = self.instruments, []
        with contextlib.ExitStack() as started:
            for instrument in instruments:
                instrument.enter_pass_ctx()
                started.callback(instrument.exit_pass_ctx)
            started.pop_all()
        self.instruments = instruments

    def _stop_instruments(self) -> None:
        instruments, self.instruments = self.instruments, []
        for instrument in instruments:
            instrument.exit_pass_ctx()
        self.instruments = instruments


_outermost = PassContext()


def build_config(
    opt_level: int = 2,
    required_pass: Iterable[str] | None = None,
    disabled_pass: Iterable[str] | None = None,
    **options: object,
) -> PassContext:
    return PassContext(opt_level, required_pass, disabled_pass, config=options)


class Pass(Node):
    def __init__(self, info: PassInfo, change: Callable[[IRModule, PassContext], IRModule]) -> None:
        self.info, self._change = info, change

    def __call__(self, mod: IRModule) -> IRModule:
        if not isinstance(mod, IRModule):
            raise InvalidTypeError(f"{self.info.name} takes a module, not a {type_name(mod)}")
        context, info = PassContext.current(), self.info
        if info.name not in context.required_pass:
            votes = [instrument.should_run(mod, info) for instrument in context.instruments]
            if not all(votes):
                return mod
        for instrument in context.instruments:
            instrument.run_before_pass(mod, info)
        changed = self._change(mod.clone(), context)
        for instrument in context.instruments:
            instrument.run_after_pass(changed, info)
        return changed


class ModulePass(Pass):
    pass


class FunctionPass(Pass):
    def __init__(self, info: PassInfo, change: Callable[[Function, IRModule, PassContext], ExprLike]) -> None:
        def each(mod: IRModule, context: PassContext) -> IRModule:
            chosen = [
                name
                for name, f in mod._functions.items()
                if not (f.attrs and f.attrs.get("SkipOptimization"))
            ]
            return mod._with(mod._functions | {name: change(mod[name], mod, context) for name in chosen})

        super().__init__(info, each)


class Sequential(Pass):
    def __init__(
        self,
        passes: Iterable[Pass] = (),
        opt_level: int = 0,
        name: str = "sequential",
        required: Sequence[str] | None = None,
    ) -> None:
        self.passes = list(passes)
        super().__init__(PassInfo(opt_level, name, required or ()), self._run)

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        for step in self.passes:
            is_wanted = step.info.opt_level <= context.opt_level or step.info.name in context.required_pass
            if is_wanted and step.info.name not in context.disabled_pass:
                mod = step(mod)
        return mod


def _decorator(kind: type[Pass], method: str) -> Callable[..., Any]:
    def declare(
        pass_func: Any = None,
        opt_level: int | None = None,
        name: str | None = None,
        required: Sequence[str] | None = None,
    ) -> Any:
        if opt_level is None:
            raise InvalidValueError("a pass needs an opt_level")
        if pass_func is None:
            return functools.partial(declare, opt_level=opt_level, name=name, required=required)
        info = PassInfo(opt_level, name or pass_func.__name__, required or ())
        if not isinstance(pass_func, type):
            return kind(info, pass_func)

        def initialise(self: Any, *args: object, **keywords: object) -> None:
            pass_func.__init__(self, *args, **keywords)  # type: ignore[misc]
            kind.__init__(self, info, getattr(self, method))

        return type(pass_func.__name__, (pass_func, kind), {"__init__": initialise})

    return declare


module_pass, function_pass = (
    _decorator(ModulePass, "transform_module"),
    _decorator(FunctionPass, "transform_function"),
)


def PrintIR(header: str = "", show_meta_data: bool = False) -> Pass:  # noqa: N802 - TVM's name.
    def show(mod: IRModule, _: PassContext) -> IRModule:
        print(f"PrintIR({header}):\n{mod.astext(show_meta_data)}")
        return mod

    return ModulePass(PassInfo(0, "PrintIR"), show)
