"""TVMScript for Relax: functions that are written as Python, and read from their source."""

import ast
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import DTypeLike

from ferrule import ir
from ferrule._errors import InvalidValueError, UnsupportedError
from ferrule.tvm import _expressions as relay
from ferrule.tvm import _scalars as scalars
from ferrule.tvm import _types
from ferrule.tvm._base import refuse_options
from ferrule.tvm._module import IRModule
from ferrule.tvm._relax import expressions as relax
from ferrule.tvm._relax import types
from ferrule.tvm._relax.builder import BlockBuilder, _Frame
from ferrule.tvm._scalars import PrimExpr, SizeLike
from ferrule.tvm._source import Source, surroundings
from ferrule.tvm._tir.function import PrimFunc
from ferrule.tvm._tir.script import Declared
from ferrule.tvm._views import RELAX, view

# ruff: noqa: N802 - These are TVM's names.


_Shape: TypeAlias = relay.Expr | Sequence[SizeLike | str]


class _Sizes(dict[str, PrimExpr]):
    """In a shape, any name is a size."""

    def __missing__(self, name: str) -> PrimExpr:
        return scalars.from_dim(ir.size(name), "int64")


def _shape(values: _Shape | None) -> Any:
    def size(text: str) -> Any:
        tree = ast.parse(text.strip(), mode="eval")
        if not all(
            isinstance(x, ast.Expression | ast.BinOp | ast.operator | ast.Name | ast.Load | ast.Constant)
            for x in ast.walk(tree)
        ):
            raise InvalidValueError(f"{text!r} is not a size")
        return eval(compile(tree, "<size>", "eval"), {"__builtins__": {}}, _Sizes())

    return (
        [size(x) if isinstance(x, str) else x for x in values] if isinstance(values, list | tuple) else values
    )


def Tensor(
    shape: _Shape | str | None = None,
    dtype: DTypeLike | None = None,
    vdevice: types.VDevice | str | None = None,
    ndim: int = -1,
) -> types.TensorType:
    if isinstance(shape, str) and dtype is None:
        shape, dtype = None, shape
    return types.TensorType(_shape(shape), dtype, vdevice, ndim)


def Prim(dtype: DTypeLike | None = None, value: object = None) -> types.TensorType:
    """A tensor without axes, which takes a Python number."""
    refuse_options("R.Prim", value=value is not None)
    return types.TensorType((), dtype)


def Shape(values: _Shape | None = None, ndim: int = -1) -> types.ShapeType:
    return types.ShapeType(_shape(values), ndim)


def Tuple(*fields: Any) -> _types.TupleType:
    items = fields[0] if len(fields) == 1 and isinstance(fields[0], list | tuple) else fields
    return _types.TupleType._of(_types.TupleType([relax.as_type(item) for item in items])._node, RELAX)


def _callable_type(
    params: relax.TypeLike | list[relax.TypeLike] | tuple[relax.TypeLike, ...],
    ret: relax.TypeLike,
    purity: bool = True,
) -> types.FuncType:
    return types.FuncType(
        [relax.as_type(x) for x in (params if isinstance(params, list | tuple) else [params])],
        relax.as_type(ret),
    )


def _tuple(*fields: relax.RelaxLike) -> relay.Expr:
    return relax.convert_to_expr(fields)


def _builder() -> BlockBuilder:
    if (builder := BlockBuilder.current()) is None:
        raise InvalidValueError("this belongs inside an R.function")
    return builder


def dataflow() -> contextlib.AbstractContextManager[None]:
    return _builder().dataflow()


def output(*variables: relay.Var) -> None:
    """The core needs no list of what leaves a block."""


def func_attr(attrs: dict[str, object]) -> None:
    _builder()._top.attrs |= attrs


def match_cast(value: relay.Expr, ty: relax.TypeLike) -> relax.Var:
    return _builder().match_cast(value, ty)


def emit(value: relax.RelaxLike) -> relax.Var:
    return _builder().emit(value)


def emit_te(func: Callable[..., object], *args: object, **keywords: object) -> relay.Call:
    return _builder().call_te(func, *args, **keywords)


class _Reader:
    def __init__(self, builder: BlockBuilder, source: Source, more: dict[str, Any]) -> None:
        self._builder, self._source, self._names = builder, source, source.names | more

    def _value(self, node: ast.expr) -> Any:
        return self._source.evaluate(node, self._names)

    def _type(self, node: ast.expr | None) -> _types.Type | None:
        return None if node is None else relax.as_type(self._value(node))

    def read(self) -> None:
        tree, builder = self._source.tree, self._builder
        params = [relax.Var(arg.arg, self._type(arg.annotation)) for arg in tree.args.args]
        self._names |= {param.name: param for param in params}
        result_type = self._type(tree.returns)
        if result_type is not None:  # For calls of itself.
            builder._module[tree.name] = relax.Function(
                params, view(ir.Match((), [], partial=True), RELAX), result_type
            )
        with builder.function(tree.name, params, private=self._source.private):
            *steps, last = tree.body
            if not isinstance(last, ast.Return) or last.value is None:
                raise InvalidValueError(f"the function {tree.name} must end with a return")
            self._run(steps)
            function = relax.Function(params, builder._sequence(self._value(last.value)), result_type)
            builder._module[tree.name], builder._top.is_finished = (
                function.with_attr(builder._top.attrs),
                True,
            )

    def _run(self, statements: list[ast.stmt]) -> None:
        self._source.run(statements, self._step)

    def _step(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([target], value):
                self._assign(target, self._value(value))
            case ast.AnnAssign(ast.Name(name), annotation, value) if value is not None:
                computed = self._builder.normalize(self._value(value))
                self._names[name] = relax.Var(name, self._type(annotation))
                self._builder.emit_normalized(relax.VarBinding(self._names[name], computed))
            case ast.With([ast.withitem(context, None)], body):
                with self._value(context):
                    self._run(body)
            case ast.If(test, then, otherwise):
                self._branch(self._builder._atom(self._value(test)), then, otherwise)
            case ast.Expr(value):
                self._value(value)
            case _:
                raise UnsupportedError(
                    f"an R.function cannot have `{ast.unparse(statement).splitlines()[0]}` here"
                )

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            whole = self._builder._atom(value) if isinstance(value, relay.Expr) else value
            for item, part in zip(target.elts, whole, strict=True):
                self._assign(item, part)
        elif not isinstance(target, ast.Name):
            raise UnsupportedError(f"an R.function cannot assign to {ast.unparse(target)}")
        elif isinstance(value, Declared):
            self._names[target.id] = _Sizes()[target.id]
        elif isinstance(value, relay.Expr | tuple) and not isinstance(value, relay.Var | relay.GlobalVar):
            self._names[target.id] = self._builder.emit(value, target.id)
        else:
            self._names[target.id] = value

    def _branch(self, condition: relay.Expr, *arms: list[ast.stmt]) -> None:
        """Each arm ends by setting one name."""
        ends = [arm[-1] if arm else None for arm in arms]
        targets = {
            ast.unparse(x.targets[0] if isinstance(x, ast.Assign) else x.target)
            if isinstance(x, ast.Assign | ast.AnnAssign)
            else ""
            for x in ends
        }
        if len(targets) != 1 or not (name := targets.pop()).isidentifier():
            raise InvalidValueError("both arms of an if must end by setting the same name")
        outer, bodies = self._names, []
        for arm in arms:
            self._names = dict(outer)
            with self._builder._frame(_Frame()):
                self._run(arm)
                bodies.append(self._builder._sequence(self._names[name]))
        self._names = outer
        then, otherwise = bodies
        self._assign(ast.Name(name), relay.If(condition, then, otherwise))


class _Members:
    """What a module's class stands for inside its functions. Each is read when it is first named."""

    def __init__(self, sources: dict[str, Source], class_name: str, kernels: IRModule) -> None:
        self._sources, self._class_name, self._builder = sources, class_name, BlockBuilder(kernels)

    def __getattr__(self, name: str) -> relay.GlobalVar:
        if source := self._sources.pop(name, None):
            _Reader(self._builder, source, {self._class_name: self}).read()
        if name not in self._builder._module:
            raise InvalidValueError(
                f"there is no function {name}, or it calls itself and needs a return annotation"
            )
        if name in self._builder._module._kernels:
            return self._builder._module.get_global_var(name)
        return relay.GlobalVar._of(ir.Global(name), RELAX)


def function(
    f: Callable[..., object] | None = None,
    pure: bool = True,
    private: bool = False,
    check_well_formed: bool = True,
) -> Any:
    names, in_class = surroundings()

    def decorate(python: Callable[..., object]) -> Source | relay.Function:
        source = Source(python, names, private)
        if in_class:
            return source
        _Reader(builder := BlockBuilder(), source, {}).read()
        return builder._module._function(source.tree.name)

    return decorate if f is None else decorate(f)


def _ir_module(cls: type | None = None, check_well_formed: bool = True, s_tir: bool = True) -> Any:
    if cls is None:
        return _ir_module
    sources = {name: value for name, value in vars(cls).items() if isinstance(value, Source)}
    kernels = IRModule({name: value for name, value in vars(cls).items() if isinstance(value, PrimFunc)})
    members = _Members(dict(sources), cls.__name__, kernels)
    for name in sources:
        getattr(members, name)
    module: IRModule = members._builder.get()
    module._node.check()
    return module
