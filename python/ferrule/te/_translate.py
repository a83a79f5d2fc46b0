"""Walks a script's statements, and turns those that depend on tensors into the core's steps.

A name holds a Python value or an expression for as long as it can. It becomes a variable of the kernel where
a loop or a branch may change it.
"""

import ast
import contextlib
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ferrule import _core
from ferrule._arguments import as_list
from ferrule._errors import Error, InvalidTypeError, InvalidValueError, UnsupportedError
from ferrule.te._evaluate import evaluate, is_dynamic
from ferrule.te._expr import Expr, apply, as_node, as_operand, const, is_scalar
from ferrule.te._script import make_array, parallel
from ferrule.te._steps import Kind, Recorder, Step
from ferrule.te._tensor import Tensor, one_or_all

_MOST_COPIES = 1 << 13


@dataclass
class _Variable:
    value: Expr
    key: tuple[str, int]  # Its name, and the line that made it a variable.


class _TooNarrowError(Exception):
    """A variable has been given a wider dtype, with which the translation starts again."""


def _assigned(statements: list[ast.stmt]) -> set[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _surely_assigned(statements: list[ast.stmt]) -> set[str]:
    names = _assigned([s for s in statements if isinstance(s, ast.Assign | ast.AnnAssign)])
    for branch in statements:
        if isinstance(branch, ast.If):
            names |= _surely_assigned(branch.body) & _surely_assigned(branch.orelse)
    return names


class _Translator(Recorder):
    def __init__(
        self, surroundings: dict[str, Any], arguments: dict[str, Any], dtypes: dict[Any, Any]
    ) -> None:
        super().__init__()
        self.line = 0
        self.results: list[Tensor] | None = None
        self._surroundings, self._names, self._dtypes = surroundings, dict(arguments), dtypes
        self._arrays: set[Tensor] = set()
        self._depth = self._copies = 0

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            if self.results is None:
                self.line = statement.lineno
                self._statement(statement)

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets, value):
                result = self._settled(self._value(value, name=ast.unparse(targets[0])))
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, _, value) if value is not None:
                self._assign(target, self._settled(self._value(value, name=ast.unparse(target))))
            case ast.AugAssign(target, op, value):
                current = ast.parse(ast.unparse(target), mode="eval").body
                self._assign(target, self._settled(self._value(ast.BinOp(current, op, value))))
            case ast.For(orelse=[]):
                self._loop(statement)
            case ast.If():
                self._branch(statement)
            case ast.Return(value) if value is not None and self._depth == 0:
                self._return(self._value(value))
            case ast.Assert(test, message):
                if not self._value(test):
                    raise InvalidValueError(
                        self._value(message) if message else f"{ast.unparse(test)} is false"
                    )
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case _:
                raise UnsupportedError(
                    f"a script cannot have `{ast.unparse(statement).splitlines()[0]}` here; "
                    "it has assignments, for, if, assert, and a return at its end"
                )

    # ---- Values ----

    def _value(self, node: ast.expr, name: str = "") -> Any:
        names = self._surroundings | {
            k: v.value if isinstance(v, _Variable) else v for k, v in self._names.items()
        }
        outer = make_array.set(
            lambda shape, dtype: self._declare(shape, dtype, name if name.isidentifier() else "array")
        )
        try:
            return evaluate(node, names)
        finally:
            make_array.reset(outer)

    def _declare(self, shape: Any, dtype: Any, name: str) -> Tensor:
        self._arrays.add(array := self.array(shape, dtype, name))
        return array

    def _settled(self, value: Any) -> Any:
        """Computed now, since what it reads may change."""
        if isinstance(value, tuple | list):
            return [self._settled(item) for item in value]
        if is_dynamic(value) and (value.dtype != "int64" or not _core.te.is_index(value._node)):
            return self.variable("value", value, value.dtype)
        return value

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name) if isinstance(variable := self._names.get(name), _Variable):
                dtype = _core.te.common_dtype([variable.value._node, as_operand(value)])
                if dtype != variable.value.dtype:
                    self._dtypes[variable.key] = dtype
                    raise _TooNarrowError
                self.add(Kind.ASSIGN, variable.value, const(value, dtype))
            case ast.Name(name):
                self._names[name] = tuple(value) if isinstance(value, list) else value
            case ast.Tuple(items) | ast.List(items):
                for item, part in zip(items, value, strict=True):
                    self._assign(item, part)
            case ast.Subscript():
                holder: ast.expr = target
                while isinstance(holder, ast.Subscript):
                    holder = holder.value
                if not isinstance(array := self._value(holder), Tensor) or array not in self._arrays:
                    raise InvalidValueError(
                        f"{ast.unparse(holder)} is not from te.output_tensor or te.allocate"
                    )
                self.add(Kind.ASSIGN, Expr(as_node(self._value(target))), const(value, array.dtype))
            case _:
                raise UnsupportedError(f"a script cannot assign to {ast.unparse(target)}")

    def _return(self, value: Any) -> None:
        results = as_list(value)
        if not results or not all(isinstance(x, Tensor) and x in self._arrays for x in results):
            raise InvalidTypeError("a script returns arrays from te.output_tensor")
        if len(set(results)) < len(results):
            raise InvalidValueError("a script returns each array once")
        self.results = results

    # ---- Control flow ----

    def _make_variables(self, names: set[str]) -> None:
        for name in sorted(names):
            value = self._names.get(name, False)
            if isinstance(value, _Variable):
                continue
            if not is_scalar(value):
                raise InvalidTypeError(f"{name} is not a number, so a loop or a branch cannot change it")
            dtype = self._dtypes.get(key := (name, self.line), as_node(value).dtype())
            self._names[name] = _Variable(self.variable(name, value, dtype), key)

    @contextlib.contextmanager
    def _block(self, body: list[Step]) -> Iterator[None]:
        """What is first named inside is forgotten after it, as it may never have run."""
        outer, self._names = self._names, dict(self._names)
        self._depth += 1
        with self.inside(body):
            yield
        self._names = outer
        self._depth -= 1

    def _branch(self, branch: ast.If) -> None:
        condition = self._value(branch.test)
        if not is_dynamic(condition):
            return self.run(branch.body if condition else branch.orelse)
        condition = condition.astype(bool)
        self._make_variables(_assigned([branch]) & self._names.keys() | _surely_assigned([branch]))
        step = self.add(Kind.BRANCH, condition)
        with self._block(step.body):
            self.run(branch.body)
        with self._block(step.otherwise):
            return self.run(branch.orelse)

    def _loop(self, loop: ast.For) -> None:
        source = loop.iter
        kind = self._value(source.func) if isinstance(source, ast.Call) else None
        if not isinstance(source, ast.Call) or kind not in (range, parallel):
            for item in self._value(source):
                if (copies := self._copies + 1) > _MOST_COPIES:
                    raise UnsupportedError(f"over {_MOST_COPIES} iterations are unrolled; use range")
                self._copies = copies
                self._assign(loop.target, item)
                self.run(loop.body)
            return

        bounds = self._settled([self._value(arg) for arg in source.args])
        if not isinstance(loop.target, ast.Name) or not 1 <= len(bounds) <= 3:
            raise InvalidValueError("a loop over a range has one variable, and one to three bounds")
        if any(as_node(bound).dtype().kind not in "iu" for bound in bounds):
            raise InvalidTypeError("the bounds of a range must be integers")
        start, end, step = (
            const(x, "int64") for x in ([0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3])
        )
        if is_dynamic(step) or not step:
            raise InvalidValueError("the step of a range must be fixed, and not 0")
        count = (
            apply("floordiv", end - start + step - 1, step)
            if step > 0
            else apply("floordiv", start - end - step - 1, -step)
        )
        index = Expr(_core.te.loop_variable(loop.target.id, count._node))
        self._names.pop(loop.target.id, None)
        self._make_variables(_assigned(loop.body) & self._names.keys())
        with self._block(self.add(Kind.LOOP, index, mark="serial" if kind is range else "parallel").body):
            self._names[loop.target.id] = start + index * step
            self.run(loop.body)


def translate(
    function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any], staged: bool
) -> Any:
    name, code = function.__name__, function.__code__
    try:
        lines, first_line = inspect.getsourcelines(function)
        definition = ast.parse(textwrap.dedent("".join(lines))).body[0]
    except (OSError, SyntaxError) as error:
        raise UnsupportedError(f"the source of script {name} cannot be read; put it in a file") from error
    if not isinstance(definition, ast.FunctionDef):
        raise UnsupportedError("a script is written with def")
    arguments = inspect.signature(function).bind(*args, **keywords)
    arguments.apply_defaults()
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    surroundings = function.__globals__ | {free: cell.cell_contents for free, cell in cells}
    for own in _assigned(definition.body):
        surroundings.pop(own, None)

    dtypes: dict[Any, Any] = {}
    while True:
        translator = _Translator(surroundings, arguments.arguments, dtypes)
        try:
            translator.run(definition.body)
        except _TooNarrowError:
            continue
        except Exception as error:
            kind = type(error) if isinstance(error, Error) else InvalidValueError
            place = f"{code.co_filename}, line {first_line + translator.line - 1}"
            advice = "\n  hint: set it before the loop or the branch" if isinstance(error, NameError) else ""
            raise kind(f"script {name}: {error}\n  at {place}{advice}") from error
        if translator.results is None:
            raise InvalidValueError(f"script {name} returns nothing")
        results = [x._tensor for x in translator.results]
        if staged:
            return one_or_all(_core.te.stage_loops(translator.steps, results).outputs())
        return one_or_all(_core.te.script(name, translator.steps, results))


def script(function: Callable[..., Any] | None = None, *, staged: bool = False) -> Callable[..., Any]:
    """Decorates a kernel. Given `te.Tensor`s it gives the tensors that it computes; given arrays it runs.

    With `staged`, each assignment that fills an array becomes a stage, which can be scheduled and fused.
    """
    if function is None:
        return functools.partial(script, staged=staged)
    if not hasattr(function, "__code__"):
        raise InvalidTypeError("te.script decorates a function")

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if any(isinstance(x, Tensor | Expr) for x in (*args, *keywords.values())):
            return translate(function, args, keywords, staged)
        return function(*args, **keywords)

    return call
