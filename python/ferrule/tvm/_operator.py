"""TVM's operators are composites of the core, each given by its translation into `ferrule.ops`.

A translation has the signature that TVM gives the operator. The core calls it with variables of known dtype
and shape, and so infers its type, at any level of knowledge, from the operators that it is made of.
"""

import enum
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, Any, Generic, ParamSpec, TypeAlias, TypeVar, cast, overload

import numpy as np

from ferrule import _core, ir
from ferrule._errors import InvalidTypeError, as_failure
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import Attributes, DataType
from ferrule.tvm._containers import Array
from ferrule.tvm._expressions import OPERATORS, Call, Constant, Expr, Tuple, TupleWrapper, as_expr, node_of
from ferrule.tvm._views import RELAX, RELAY, view

Result: TypeAlias = ir.Expr | Sequence[ir.Expr]  # What a translation gives.

_Params = ParamSpec("_Params")
_Known = TypeVar("_Known")
_Translated = TypeVar("_Translated", bound=Result, covariant=True)
_Shown = TypeVar("_Shown", bound=Call | TupleWrapper, covariant=True)


class _Kind(enum.Enum):
    ATTRIBUTE = enum.auto()
    OPERAND = enum.auto()
    OPERANDS = enum.auto()  # A list of them.
    DYNAMIC = enum.auto()  # An attribute, or an operand if only the run can know it.


# A parameter without one of these annotations is an attribute. Its type is what the translation gets,
# which `attribute` makes of what the caller gave.
Operand: TypeAlias = Annotated[ir.Expr, _Kind.OPERAND]
OptionalOperand: TypeAlias = Annotated[ir.Expr | None, _Kind.OPERAND]
Operands: TypeAlias = Annotated[Sequence[ir.Expr], _Kind.OPERANDS]
Dynamic: TypeAlias = Annotated[ir.Expr | _Known, _Kind.DYNAMIC]

# The attribute that names the parameter of each operand, unless they are just those that are annotated so.
_ROLES = "operands"


def _flattened(values: Iterable[object]) -> Iterator[object]:
    for value in map(attribute, values):
        yield from value if isinstance(value, tuple) else [value]


def attribute(value: Any) -> Any:
    """As the core holds it. Nested lists become one."""
    if isinstance(value, Constant):
        value = value._node.value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Array | list | tuple | range) or hasattr(type(value), "_dims"):
        return tuple(_flattened(value))
    if isinstance(value, np.dtype | type):
        return DataType(value)
    return value.value if isinstance(value, scalars.IntImm | scalars.FloatImm) else scalars.to_dim(value)


class Operator(Generic[_Params, _Translated, _Shown]):
    """Calling it makes an expression of TVM's. `translate` works on those of the core."""

    def __init__(self, key: str, translate: Callable[_Params, _Translated], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, translate)
        self.key, self.options = key, options
        self.translate: Callable[_Params, _Translated] = translate
        self.scope = RELAX if key.startswith("relax.") else RELAY
        self._signature = inspect.signature(translate)
        self._kinds = {
            name: getattr(p.annotation, "__metadata__", [_Kind.ATTRIBUTE])[0]
            for name, p in self._signature.parameters.items()
        }
        self._attributes = [
            name for name, kind in self._kinds.items() if kind in (_Kind.ATTRIBUTE, _Kind.DYNAMIC)
        ]
        self._usual = [name for name in self._kinds if name not in self._attributes]
        suggest = self._guarded(self._suggest) if "weights" in options else None
        _core.define_composite(key, [*self._attributes, _ROLES], self._guarded(self._expand), suggest)
        OPERATORS[key] = self

    # ---- From TVM's call to a node ----

    def __call__(self, *args: object, **keywords: object) -> _Shown:
        try:
            given = self._signature.bind(*args, **keywords)
        except TypeError as error:
            raise InvalidTypeError(f"{self.key}: {error}") from None
        given.apply_defaults()
        operands: list[Expr] = []
        roles: list[str] = []
        attrs: Attributes = {}
        for name, value in given.arguments.items():
            kind = self._kinds[name]
            if kind is _Kind.DYNAMIC and isinstance(attribute(value), ir.Scalar):
                value = view(ir.OpCall("values", (), {"elements": [attribute(value)]}), self.scope)
            if kind is _Kind.OPERANDS:
                parts = list(value)
            elif kind is _Kind.OPERAND or (kind is _Kind.DYNAMIC and isinstance(attribute(value), Expr)):
                parts = [] if value is None else [value]
            elif isinstance(attrs.setdefault(name, attribute(value)), Expr):
                raise InvalidTypeError(f"{self.key}: {name} cannot be an expression")
            else:
                continue
            operands += map(as_expr, parts)
            roles += [name] * len(parts)
        if roles != self._roles(len(roles), {}):
            attrs[_ROLES] = " ".join(roles)
        call = view(ir.OpCall(self.key, map(node_of, operands), attrs), self.scope)
        call._operands = Array(operands)
        count = self.options.get("results", 0)
        count = count(attrs) if callable(count) else count
        return cast(_Shown, TupleWrapper(call, count) if count else call)

    def call_node(self, args: Array[Expr], attrs: Attributes) -> tuple[Array[Expr], ir.OpCall]:
        """For a `Call` that is written out. Gives its operands too."""
        is_list = [self._kinds[name] is _Kind.OPERANDS for name in self._usual] + [False] * len(args)
        operands = Array(
            x for arg, many in zip(args, is_list, strict=False) for x in (arg if many else [arg])
        )
        defaults = {
            name: p.default for name, p in self._signature.parameters.items() if p.default is not p.empty
        }
        values = {name: attribute(x) for name, x in (defaults | attrs).items() if name not in self._usual}
        return operands, ir.OpCall(self.key, map(node_of, operands), values)

    # ---- And back ----

    def _roles(self, count: int, attrs: Attributes) -> list[str]:
        if attrs.get(_ROLES) is not None:
            return list(attrs[_ROLES].split())
        rest = count - len(self._usual) + 1
        return [
            name for name in self._usual for _ in range(rest if self._kinds[name] is _Kind.OPERANDS else 1)
        ]

    def _by_name(self, operands: Sequence[object], attrs: Attributes) -> dict[str, Any]:
        roles = self._roles(len(operands), attrs)
        if len(roles) != len(operands) or not set(roles) <= set(self._kinds):
            raise InvalidTypeError(f"it takes {len(roles)} operands, but was given {len(operands)}")
        values: dict[str, Any] = {
            name: [] if kind is _Kind.OPERANDS else attrs.get(name) for name, kind in self._kinds.items()
        }
        for name, operand in zip(roles, operands, strict=True):
            values[name] = [*values[name], operand] if self._kinds[name] is _Kind.OPERANDS else operand
        return values

    def arguments(self, operands: Array[Expr], attrs: Attributes) -> Array[Expr]:
        """What a `Call` shows as its `args`."""
        values = self._by_name(operands, attrs).values()
        return Array(Tuple(x) if isinstance(x, list) else x for x in values if isinstance(x, list | Expr))

    def _guarded(
        self, function: Callable[[Any, Attributes], Sequence[ir.Node]]
    ) -> Callable[[Sequence[ir.Node], list[object]], object]:
        def callback(
            operands: Sequence[ir.Node], values: list[object]
        ) -> Sequence[ir.Node] | tuple[int, str]:
            try:
                return function(operands, dict(zip([*self._attributes, _ROLES], values, strict=True)))
            except Exception as error:
                return as_failure(error)

        return callback

    def _expand(self, operands: Sequence[ir.Var], attrs: Attributes) -> list[ir.Expr]:
        translate: Callable[..., Result] = self.translate
        result = translate(**self._by_name(operands, attrs))
        return [ir.Tuple(result) if isinstance(result, Sequence) else result]

    def _suggest(self, operands: Sequence[ir.Type], attrs: Attributes) -> list[ir.Type]:
        """The attributes of some layers describe their weights, which then need no annotation."""
        data = operands[0]
        if not isinstance(data, ir.TensorType) or not isinstance(data.shape, tuple):
            return []
        dims = [ir.size("?", fresh=True) if size is None else size for size in data.shape]
        shape = self.options["weights"](dims, attrs)
        return [] if shape is None else [ir.TensorType(shape, data.dtype)] * len(operands)


PlainOperator: TypeAlias = Operator[..., ir.Expr, Call]


@overload
def operator(
    name: str, *, results: int | Callable[[Attributes], int], **options: object
) -> Callable[[Callable[_Params, _Translated]], Operator[_Params, _Translated, Call | TupleWrapper]]: ...


@overload
def operator(
    name: str, *, results: None = None, **options: object
) -> Callable[[Callable[_Params, _Translated]], Operator[_Params, _Translated, Call]]: ...


def operator(name: str, **options: object) -> Callable[..., Operator[..., Result, Call | TupleWrapper]]:
    """Decorates a translation. A name that does not start with `relax.` is Relay's.

    Options:
        results: How many items a tuple that Relay wraps has, or a function from the attributes to that.
        weights: A function from the first operand's shape and the attributes to the shape of the others.
        Relax has more, which `_relax/typing.py` describes.
    """
    return lambda translate: Operator(
        name if name.startswith("relax.") else f"relay.{name}", translate, options
    )
