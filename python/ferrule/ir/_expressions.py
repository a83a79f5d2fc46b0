"""Expressions and patterns. Making one checks nothing: inference does.

Wherever an expression is wanted, a Python number, an array or a tuple of such things will do.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ferrule import _core
from ferrule._arguments import type_name
from ferrule._arrays import from_numbers
from ferrule._errors import InvalidTypeError
from ferrule.ir._node import Node, field
from ferrule.ir._scalar import Dim, Scalar
from ferrule.ir._types import FuncType, Type, TypeVar


def as_expr(value: Any) -> "Expr":
    if isinstance(value, Expr):
        return value
    if isinstance(value, tuple):
        return Tuple(value)
    if isinstance(value, Scalar):
        return OpCall("values", (), {"dtype": value.dtype, "elements": (value,)})
    if hasattr(value, "__array__") or hasattr(value, "__dlpack__"):
        return Constant(value)
    if isinstance(value, int | float):
        return Number(value)
    raise InvalidTypeError(f"expected an expression, but got {type_name(value)}")


def _as_exprs(values: Iterable[Any]) -> list["Expr"]:
    if isinstance(values, Node) or not isinstance(values, Iterable):
        raise InvalidTypeError(f"expected a list of expressions, but got {type_name(values)}")
    return [as_expr(value) for value in values]


def _operator(name: str, reflected: bool = False) -> Any:
    return lambda a, b: OpCall(name, (b, a) if reflected else (a, b))


class Expr(Node):
    """Arithmetic and ordering make operator calls, `f(x)` a call and `t[0]` a projection."""

    __array_ufunc__ = None  # So that numpy leaves `array + expression` to us.

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", reflected=True)
    __and__, __rand__ = _operator("and"), _operator("and", reflected=True)
    __or__, __ror__ = _operator("or"), _operator("or", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")

    def __neg__(self) -> "OpCall":
        return OpCall("neg", (self,))

    def __invert__(self) -> "OpCall":
        return OpCall("not", (self,))

    def __call__(self, *args: Any) -> "Call":
        return Call(self, args)

    def __getitem__(self, index: int) -> "Project":
        return Project(self, index)

    def __iter__(self) -> NoReturn:
        raise InvalidTypeError("an expression cannot be unpacked; index it, or bind it to a TuplePattern")

    def __bool__(self) -> NoReturn:
        raise InvalidTypeError("an expression has no value until the program runs; branch on it with ir.If")


class Var(Expr):
    """Two variables are the same only if they are the same node."""

    name: str = field()
    type: Type | None = field()

    def __init__(self, name: str = "", type: Type | None = None) -> None:
        super().__init__(name=name, type=type)


class WildcardPattern(Node):
    def __init__(self) -> None:
        super().__init__()


class TuplePattern(Node):
    items: tuple["Pattern", ...] = field()

    def __init__(self, items: Iterable["Pattern"]) -> None:
        super().__init__(items=items)


class ConstructorPattern(Node):
    constructor: str = field()
    args: tuple["Pattern", ...] = field()

    def __init__(self, constructor: str, args: Iterable["Pattern"] = ()) -> None:
        super().__init__(constructor=constructor, args=args)


Pattern: TypeAlias = Var | WildcardPattern | TuplePattern | ConstructorPattern


class Global(Expr):
    """A function of the module."""

    name: str = field()

    def __init__(self, name: str) -> None:
        super().__init__(name=name)


class Extern(Expr):
    """The function that is registered under `name` when the program runs."""

    name: str = field()
    type: FuncType = field()

    def __init__(self, name: str, type: FuncType) -> None:
        super().__init__(name=name, type=type)


class Constant(Expr):
    """A copy of an array. Python's numbers and lists are bool, int64 or float32 unless `dtype` is given."""

    value: NDArray[Any] = field()

    def __init__(self, value: Any, dtype: Any = None) -> None:
        wanted = _core.numpy_dtype(dtype)
        if not hasattr(value, "__array__") and not hasattr(value, "__dlpack__"):
            value = from_numbers(value, wanted, "a constant")
        super().__init__(value=value if wanted is None else np.asarray(value, wanted))


class Number(Expr):
    """A scalar: bool, int64 or float32. In an element-wise operator it takes its neighbour's dtype."""

    value: float = field()

    def __init__(self, value: float) -> None:
        if not isinstance(value, int | float):
            raise InvalidTypeError(f"expected a number, but got {type_name(value)}")
        super().__init__(value=value)


class Shape(Expr):
    dims: tuple[Dim, ...] = field()

    def __init__(self, dims: Iterable[Dim]) -> None:
        super().__init__(dims=dims)


class OpCall(Expr):
    """A call of an operator. `ferrule.ops` has a function for each."""

    op: str = field()
    args: tuple[Expr, ...] = field()

    def __init__(self, op: str, args: Iterable[Any], attrs: Mapping[str, Any] | None = None) -> None:
        super().__init__(op=str(op), args=_as_exprs(args), attrs=dict(attrs or {}))

    @property
    def attrs(self) -> dict[str, Any]:
        return dict(zip(_core.describe_op(self.op)[2], self._handle.field("attrs"), strict=True))


class Call(Expr):
    callee: Expr = field()
    args: tuple[Expr, ...] = field()

    def __init__(self, callee: Expr, args: Iterable[Any]) -> None:
        super().__init__(callee=callee, args=_as_exprs(args))


class Tuple(Expr):
    items: tuple[Expr, ...] = field()

    def __init__(self, items: Iterable[Any]) -> None:
        super().__init__(items=_as_exprs(items))


class Project(Expr):
    tuple: Expr = field()
    index: int = field()

    def __init__(self, tuple: Expr, index: int) -> None:
        super().__init__(tuple=as_expr(tuple), index=index)


class Array(Expr):
    items: tuple[Expr, ...] = field()

    def __init__(self, items: Iterable[Any]) -> None:
        super().__init__(items=_as_exprs(items))


class Let(Expr):
    """Evaluates the bindings in order, then `body`.

    Each binds a pattern that cannot fail, or None if the value is there for its effect. A `Function` that is
    bound to a variable may call itself through it.
    """

    bindings: tuple[tuple[Pattern | None, Expr], ...] = field()
    body: Expr = field()

    def __init__(self, bindings: Iterable[tuple[Pattern | None, Any]], body: Any) -> None:
        super().__init__(bindings=[(var, as_expr(value)) for var, value in bindings], body=as_expr(body))


class If(Expr):
    condition: Expr = field()
    then_branch: Expr = field("then")
    else_branch: Expr = field("else")

    def __init__(self, condition: Any, then_branch: Any, else_branch: Any) -> None:
        branches = {"then": as_expr(then_branch), "else": as_expr(else_branch)}
        super().__init__(condition=as_expr(condition), **branches)


class Function(Expr):
    """A function of the module, or a closure. `result_names` name the outputs of an entry point."""

    params: tuple[Var, ...] = field()
    body: Expr = field()
    result_type: Type | None = field()
    type_params: tuple[TypeVar, ...] = field()
    constraints: tuple[Type, ...] = field()
    result_names: tuple[str, ...] = field()

    def __init__(
        self,
        params: Iterable[Var],
        body: Any,
        result_type: Type | None = None,
        type_params: Iterable[TypeVar] = (),
        *,
        constraints: Iterable[Type] = (),
        result_names: Iterable[str] = (),
    ) -> None:
        super().__init__(
            params=params,
            body=as_expr(body),
            result_type=result_type,
            type_params=type_params,
            constraints=constraints,
            result_names=result_names,
        )


class Construct(Expr):
    """Makes a value of an algebraic data type."""

    constructor: str = field()
    args: tuple[Expr, ...] = field()

    def __init__(self, constructor: str, args: Iterable[Any] = ()) -> None:
        super().__init__(constructor=constructor, args=_as_exprs(args))


class Match(Expr):
    """Evaluates the first clause whose pattern fits. Unless it is `partial`, they must cover every value."""

    value: Expr = field()
    clauses: tuple[tuple[Pattern, Expr], ...] = field()
    partial: bool = field()

    def __init__(self, value: Any, clauses: Iterable[tuple[Pattern, Any]], *, partial: bool = False) -> None:
        pairs = [(pattern, as_expr(body)) for pattern, body in clauses]
        super().__init__(value=as_expr(value), clauses=pairs, partial=partial)


class RefNew(Expr):
    value: Expr = field()

    def __init__(self, value: Any) -> None:
        super().__init__(value=as_expr(value))


class RefRead(Expr):
    ref: Expr = field()

    def __init__(self, ref: Expr) -> None:
        super().__init__(ref=ref)


class RefWrite(Expr):
    ref: Expr = field()
    value: Expr = field()

    def __init__(self, ref: Expr, value: Any) -> None:
        super().__init__(ref=ref, value=as_expr(value))


class Narrow(Expr):
    """A cast to a more precise type, checked at run time. It binds the sizes that are new in `type`."""

    value: Expr = field()
    type: Type = field()

    def __init__(self, value: Any, type: Type) -> None:
        super().__init__(value=as_expr(value), type=type)


class Require(Expr):
    """Fails the run with `message` unless a condition on sizes holds."""

    condition: Scalar | bool = field()
    message: str = field()

    def __init__(self, condition: Scalar | bool, message: str) -> None:
        super().__init__(condition=condition, message=message)
