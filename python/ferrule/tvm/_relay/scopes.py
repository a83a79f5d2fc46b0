"""Writing bindings, branches and loops in order."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ferrule._errors import InvalidValueError
from ferrule.tvm._expressions import Expr, ExprLike, Function, If, Let, Tuple, Var, as_expr, var
from ferrule.tvm._types import Type

_Declaration: TypeAlias = str | tuple[str, Type | str]


@dataclass
class _Block:
    bindings: list[tuple[Var, ExprLike]] = field(default_factory=list)
    result: ExprLike | None = None
    open_branch: tuple[ExprLike, Expr] | None = None  # An `if` that waits for its `else`.

    def finish(self) -> Expr:
        if self.result is None:
            raise InvalidValueError(
                "an if_scope needs an else_scope" if self.open_branch else "a scope needs a ret"
            )
        body: Expr = as_expr(self.result)
        for variable, value in reversed(self.bindings):
            body = Let(variable, value, body)
        return body


class ScopeBuilder:
    def __init__(self) -> None:
        self._blocks = [_Block()]

    def let(self, var: Var | _Declaration, value: ExprLike) -> Var:
        """`var` is a variable, a name, or a name and a type."""
        variable = var if isinstance(var, Var) else _declared(var)
        self._blocks[-1].bindings.append((variable, value))
        return variable

    def ret(self, value: ExprLike) -> None:
        if self._blocks[-1].result is not None:
            raise InvalidValueError("this scope already has its ret")
        self._blocks[-1].result = value

    @contextlib.contextmanager
    def if_scope(self, cond: ExprLike) -> Iterator[None]:
        self._blocks.append(_Block())
        yield
        self._blocks[-1].open_branch = cond, self._blocks.pop().finish()

    @contextlib.contextmanager
    def else_scope(self) -> Iterator[None]:
        if (branch := self._blocks[-1].open_branch) is None:
            raise InvalidValueError("an else_scope must follow an if_scope")
        self._blocks.append(_Block())
        yield
        self.ret(If(*branch, self._blocks.pop().finish()))

    def type_of(self, expr: Expr) -> Type | None:
        return expr.type_annotation if isinstance(expr, Var) else expr.checked_type

    def get(self) -> Expr:
        if len(self._blocks) != 1:
            raise InvalidValueError("get belongs outside every scope")
        return self._blocks[0].finish()


def _declared(name: _Declaration) -> Var:
    return var(*name) if isinstance(name, tuple | list) else var(name)


def while_loop(
    cond: Callable[..., ExprLike], loop_vars: Sequence[Expr], loop_bodies: Callable[..., Iterable[ExprLike]]
) -> Expr:
    """A function from the first values of the variables to a tuple of their last."""
    loop = Var("while_loop")
    state = [
        Var(x.name_hint, x.type_annotation) if isinstance(x, Var) else Var(f"arg{i}")
        for i, x in enumerate(loop_vars)
    ]
    step = If(cond(*state), loop(*loop_bodies(*state)), Tuple(state))
    return Let(loop, Function(state, step), loop)
