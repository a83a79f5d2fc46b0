"""Reads a `T.prim_func` from its source."""

import ast
import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

from ferrule._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ferrule.te._steps import Kind
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import in_relax, setting
from ferrule.tvm._scalars import PrimExpr
from ferrule.tvm._source import Source, surroundings
from ferrule.tvm._tir import script
from ferrule.tvm._tir.function import PrimFunc
from ferrule.tvm._tir.writer import Buffer


def _choose(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if isinstance(condition, PrimExpr):
        return scalars.folded(scalars.Select(condition, then(), otherwise()))
    return then() if condition else otherwise()


class _Conditions(ast.NodeTransformer):
    """Turns the operators that Python cannot overload into choices."""

    def visit(self, node: Any) -> Any:
        true, false = ast.Constant(True), ast.Constant(False)
        match self.generic_visit(node):
            case ast.IfExp(test, then, otherwise):
                return self._choice(test, then, otherwise)
            case ast.UnaryOp(ast.Not(), operand):
                return self._choice(operand, false, true)
            case ast.BoolOp(ast.Or(), values):
                return functools.reduce(lambda a, b: self._choice(a, true, b), values)
            case ast.BoolOp(ast.And(), values):
                return functools.reduce(lambda a, b: self._choice(a, b, false), values)
            case ast.Compare(left, ops, rights):
                parts: list[ast.expr] = [
                    ast.Compare(a, [op], [b]) for a, op, b in zip([left, *rights], ops, rights, strict=False)
                ]
                return functools.reduce(lambda a, b: self._choice(a, b, false), parts)
        return node

    @staticmethod
    def _choice(condition: ast.expr, *arms: ast.expr) -> ast.expr:
        deferred = [ast.Lambda(ast.arguments([], [], None, [], [], None, []), arm) for arm in arms]
        return ast.Call(ast.Name("$choose", ast.Load()), [condition, *deferred], [])


class _Local(PrimExpr):
    """A variable that later statements assign to."""


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source, self._function = source, script.Function()
        self._names = source.names | {"range": script.serial, "$choose": _choose}
        self._body: list[ast.stmt] = []  # The innermost one.

    def read(self) -> PrimFunc:
        tree, function = self._source.tree, self._function
        with function.entered():
            params = [self._parameter(arg) for arg in tree.args.args]
            self._run(tree.body)
        for arg, param in zip(tree.args.args, params, strict=True):
            if isinstance(param, script.handle) and param not in function.matched:
                raise InvalidValueError(f"the parameter {arg.arg} of {tree.name} needs a T.match_buffer")
        named: dict[str, object] = {} if self._source.private else {"global_symbol": tree.name}
        given = [function.matched[x] if isinstance(x, script.handle) else x for x in params]
        return PrimFunc._written_by(function, given).with_attr(named | function.attrs)

    def _parameter(self, arg: ast.arg) -> Any:
        match None if arg.annotation is None else self._value(arg.annotation):
            case script.Buffer() as type:
                self._names[arg.arg] = type.named(arg.arg)
            case script.ScalarType() as type:
                self._names[arg.arg] = scalars.Var(arg.arg, type.dtype)
            case type if type is script.handle or isinstance(type, script.handle):
                self._names[arg.arg] = script.handle()
            case _:
                raise InvalidTypeError(f"the parameter {arg.arg} must be a T.Buffer, a T.handle or a scalar")
        return self._names[arg.arg]

    def _value(self, node: ast.expr) -> Any:
        return self._source.evaluate(_Conditions().visit(copy.deepcopy(node)), self._names)

    def _run(self, body: list[ast.stmt], **names: object) -> None:
        """What is named inside is forgotten after it."""
        outer, self._names, self._body = (self._names, self._body), self._names | names, body
        self._source.run(body, self._step)
        self._names, self._body = outer

    def _step(self, statement: ast.stmt) -> None:
        function = self._function
        match statement:
            case ast.Assign([target], value):
                function.naming = target.id if isinstance(target, ast.Name) else "buffer"
                self._assign(target, self._value(value))
            case ast.AnnAssign(target, annotation, value) if value is not None:
                function.naming = ast.unparse(target)
                type, computed = self._value(annotation), self._value(value)
                self._assign(target, type(computed) if isinstance(type, script.ScalarType) else computed)
            case ast.AugAssign(target, op, value):
                current = ast.parse(ast.unparse(target), mode="eval").body
                self._assign(target, self._value(ast.BinOp(current, op, value)))
            case ast.For(target, loops, body, []):
                with self._loops(target, self._value(loops)) as names:
                    self._run(body, **names)
            case ast.While(test, body, []):
                with function.branch(self._value(test), Kind.WHILE):
                    self._run(body)
            case ast.If(test, then, otherwise):
                self._branch(self._value(test), then, otherwise)
            case ast.With([ast.withitem(context, None)], body):
                with self._value(context):
                    self._run(body)
            case ast.Expr(value):
                self._value(value)
            case ast.Pass():
                pass
            case _:
                raise UnsupportedError(
                    f"a T.prim_func cannot have `{ast.unparse(statement).splitlines()[0]}` here"
                )

    def _branch(self, condition: Any, then: list[ast.stmt], otherwise: list[ast.stmt]) -> None:
        if not isinstance(condition, PrimExpr):
            return self._run(then if condition else otherwise)
        with self._function.branch(condition):
            self._run(then)
        with self._function.otherwise():
            return self._run(otherwise)

    @contextlib.contextmanager
    def _loops(self, target: ast.expr, given: Any) -> Iterator[dict[str, PrimExpr]]:
        loops = given if isinstance(given, list) else [given]
        names = [
            ast.unparse(x) for x in (target.elts if isinstance(target, ast.Tuple | ast.List) else [target])
        ]
        if len(names) != len(loops) or not all(isinstance(loop, script.Loop) for loop in loops):
            raise InvalidValueError(
                "a loop runs over range, T.serial or their like, with a variable for each"
            )
        with contextlib.ExitStack() as stack:
            values = {}
            for name, loop in zip(names, loops, strict=True):
                values[name] = stack.enter_context(self._function.loop(name, *loop))
                self._function.starts[hash(values[name]._value)] = loop.begin
            yield values

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Tuple(items) | ast.List(items):
                parts = value if isinstance(value, list | tuple) else [value]
                if len(parts) != len(items):
                    raise InvalidValueError(f"{len(parts)} values cannot be given to {len(items)} names")
                settled = [
                    self._function.let("value", x)
                    if isinstance(x, PrimExpr) and not isinstance(x, script.BlockAxis | script.Declared)
                    else x
                    for x in parts
                ]
                for item, part in zip(items, settled, strict=True):
                    self._assign(item, part)
            case ast.Subscript(holder, index) if isinstance(buffer := self._value(holder), Buffer):
                buffer[self._value(index)] = value
            case ast.Name(name):
                self._names[name] = self._named(name, value)
            case _:
                raise UnsupportedError(f"a T.prim_func cannot assign to {ast.unparse(target)}")

    def _named(self, name: str, value: Any) -> Any:
        if isinstance(value, script.Declared):
            return scalars.Var(name, value.dtype)
        if isinstance(value, script.BlockAxis) or not scalars.is_scalar(value):
            return value
        if isinstance(variable := self._names.get(name), _Local):
            self._function.assign(variable, value)
            return variable
        nodes = (node for statement in self._body for node in ast.walk(statement))
        if sum(isinstance(x, ast.Name) and x.id == name and isinstance(x.ctx, ast.Store) for x in nodes) > 1:
            return _Local(self._function.local(name, scalars.as_scalar(value))._value)
        return self._function.let(name, value) if isinstance(value, PrimExpr) else value


def prim_func(
    func: Callable[..., object] | None = None,
    private: bool = False,
    check_well_formed: bool = True,
    s_tir: bool = False,
) -> Any:
    """Only scripts for TVM 0.26 set `s_tir`, and their scalars follow that version."""
    names, _ = surroundings()

    def decorate(python: Callable[..., object]) -> PrimFunc:
        with setting(in_relax, s_tir):
            return _Reader(Source(python, names, private)).read()

    return decorate if func is None else decorate(func)
