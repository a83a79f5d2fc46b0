"""Relay's expressions, and the operators and constructors that they call. Relax shares most of them."""

import functools
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ferrule import ir
from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError, InvalidValueError, OutOfRangeError
from ferrule.tvm import _types as types
from ferrule.tvm._arrays import NDArray
from ferrule.tvm._base import Attributes, DataType, Node, Span
from ferrule.tvm._containers import Array, Attrs, as_array
from ferrule.tvm._refusals import refuse
from ferrule.tvm._relax.typing import type_of_call
from ferrule.tvm._scalars import SizeLike
from ferrule.tvm._views import RELAX, Scope, View, part, plain, unwrapper, view


def _operator(name: str, reflected: bool = False) -> Callable[..., "Call"]:
    def method(*operands: "Expr") -> "Call":
        return Op.get(f"relax.{name}" if operands[0]._scope.relax else name)(
            *(operands[::-1] if reflected else operands)
        )

    return method


class Expr(View, of=(ir.Array, ir.Extern, ir.Narrow, ir.Number, ir.Require, ir.Shape)):
    """The nodes that TVM has no name for are plain instances of it."""

    __array_ufunc__ = None

    @functools.cached_property
    def checked_type(self) -> types.Type:
        return types.Type._of(types.without_size_params(self._scope.type_of(self._node)))

    @functools.cached_property
    def ty(self) -> Any:
        return self._relax_type()

    def _relax_type(self) -> Any:
        """As the core infers it, unless a subclass knows that Relax would show less."""
        return view(types.without_size_params(self._scope.type_of(self._node)), RELAX)

    @property
    def struct_info(self) -> Any:
        return self.ty

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __floordiv__, __mod__, __pow__ = _operator("floor_divide"), _operator("mod"), _operator("power")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__, __neg__ = _operator("greater"), _operator("greater_equal"), _operator("negative")

    def astype(self, dtype: DTypeLike) -> "Expr":
        return as_expr(OPERATORS["relax.astype" if self._scope.relax else "relay.cast"](self, dtype))

    def __call__(self, *args: "ExprLike") -> "Call":
        return Call(self, args)

    def __getitem__(self, index: int) -> "Expr":
        if self._scope.relax and isinstance(self.ty, types.TupleType) and index >= len(self.ty.fields):
            raise OutOfRangeError(f"a tuple of {len(self.ty.fields)} has no item {index}")
        return TupleGetItem(self, index)

    def __iter__(self) -> "Iterator[Expr]":
        whole = self.ty if self._scope.relax else self.checked_type
        if not isinstance(whole, types.TupleType):
            raise InvalidTypeError(f"expected a tuple, but got {whole}")
        return (self[i] for i in range(len(whole.fields)))


def as_expr(value: object) -> Expr:
    """A constructor that is not called is a function."""
    if isinstance(value, Constructor):
        params = [Var(f"field{i}") for i in range(len(value.inputs))]
        return Function(params, value(*params))
    if isinstance(value, TupleWrapper):
        return value.astuple()
    if not isinstance(value, Expr):
        advice = (
            "; convert it with const first" if isinstance(value, int | float | np.ndarray | NDArray) else ""
        )
        raise InvalidTypeError(f"expected an expression, but got {type_name(value)}{advice}")
    return value


def node_of(value: object) -> ir.Expr:
    node: ir.Expr = as_expr(value)._node
    return node


def _exprs(values: "Iterable[ExprLike]") -> Array[Expr]:
    if isinstance(values, Array) and all(isinstance(value, Expr) for value in values):
        return values
    return Array(map(as_expr, values))


class Var(Expr, of=ir.Var):
    name_hint: str = plain("name")

    def __init__(
        self, name_hint: str, type_annotation: types.Type | None = None, span: Span | None = None
    ) -> None:
        node = ir.Var(name_hint, None if type_annotation is None else types.node_of_type(type_annotation))
        self._hold(node, type_annotation=type_annotation, span=span)

    @functools.cached_property
    def type_annotation(self) -> types.Type | None:
        annotation: types.Type | None = (
            self.checked_type if self._scope.is_inferred else view(self._node.type)
        )
        return annotation

    def _relax_type(self) -> Any:
        if self._node.type is None and self._scope.name is not None:
            return super()._relax_type()
        return view(self._node.type, RELAX)

    @property
    def vid(self) -> "Var":
        return self


def var(
    name_hint: str,
    type_annotation: types.Type | str | None = None,
    shape: Iterable[SizeLike] | None = None,
    dtype: DTypeLike = "float32",
    span: Span | None = None,
) -> Var:
    if type_annotation is not None and shape is not None:
        raise InvalidValueError("a variable takes a type_annotation or a shape, not both")
    if shape is not None:
        type_annotation = types.TensorType(shape, dtype)
    elif isinstance(type_annotation, str):
        type_annotation = types.scalar_type(type_annotation)
    return Var(name_hint, type_annotation, span)


class GlobalVar(Expr, of=ir.Global):
    """Two of one name are the same."""

    name_hint: str = plain("name")

    def __init__(self, name_hint: str, type_annot: types.Type | None = None) -> None:
        self._hold(ir.Global(name_hint))

    def _identity(self) -> object:
        return "global", self.name_hint


class Constant(Expr, of=ir.Constant):
    def __init__(self, data: ArrayLike, span: Span | None = None) -> None:
        self._hold(
            ir.Constant(np.asarray(data)), span=span, **({"data": data} if isinstance(data, NDArray) else {})
        )

    @functools.cached_property
    def data(self) -> NDArray:
        return NDArray(self._node.value)


def const(value: ArrayLike, dtype: DTypeLike | None = None, span: Span | None = None) -> Constant:
    """Without a dtype, numbers of 64 bits become 32."""
    if isinstance(value, NDArray):
        return Constant(value, span)
    if not isinstance(value, int | float | list | tuple | np.ndarray | np.generic):
        raise InvalidValueError(f"a constant is made from numbers or an array, not from a {type_name(value)}")
    given = np.asarray(value).dtype.name
    return Constant(
        np.asarray(
            value, DataType(dtype or {"int64": "int32", "float64": "float32"}.get(given, given)).dtype
        ),
        span,
    )


class Tuple(Expr, of=ir.Tuple):
    fields: Array[Expr] = part("items")

    def __init__(self, fields: "Iterable[ExprLike]", span: Span | None = None) -> None:
        fields = _exprs(fields)
        self._hold(ir.Tuple(map(node_of, fields)), fields=fields, span=span)

    def _relax_type(self) -> Any:
        return view(types.TupleType([field.ty for field in self.fields])._node, RELAX)

    def __getitem__(self, index: int) -> Expr:
        return self.fields[index]

    def __len__(self) -> int:
        return len(self.fields)

    def __iter__(self) -> Iterator[Expr]:
        yield from self.fields


class TupleGetItem(Expr, of=ir.Project):
    tuple_value: Expr = part("tuple")
    index: int = plain("index")

    def __init__(self, tuple_value: "ExprLike", index: int, span: Span | None = None) -> None:
        self._hold(ir.Project(node_of(tuple_value), index), tuple_value=as_expr(tuple_value), span=span)

    def _relax_type(self) -> Any:
        if not isinstance(whole := self.tuple_value.ty, types.TupleType):
            raise InvalidTypeError(f"expected a tuple, but got {whole}")
        if not 0 <= self.index < len(whole.fields):
            raise OutOfRangeError(f"a tuple of {len(whole.fields)} has no item {self.index}")
        return whole.fields[self.index]


class TupleWrapper:
    """A tuple whose length is known without inference."""

    def __init__(self, tuple_value: Expr, size: int) -> None:
        self.tuple_value, self.size = tuple_value, size

    def astuple(self) -> Expr:
        return self.tuple_value

    def astext(self) -> str:
        return self.tuple_value.astext()

    def __getitem__(self, index: int) -> TupleGetItem:
        return TupleGetItem(self.tuple_value, range(self.size)[index])

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"TupleWrapper({self.tuple_value!r}, {self.size})"


class Definition(Protocol):
    """What an expression needs to know of one of TVM's operators."""

    scope: Scope
    options: dict[str, Any]

    def __call__(self, *args: object) -> "Expr | TupleWrapper": ...

    def call_node(self, args: Array[Expr], attrs: Attributes) -> tuple[Array[Expr], ir.OpCall]: ...

    def arguments(self, operands: Array[Expr], attrs: Attributes) -> Array[Expr]: ...


# By their names in the core. Each adds itself when it is defined.
OPERATORS: dict[str, Definition] = {}


class Op(Node):
    """One of Relay's is `relay.<name>` in the core. A model from an importer has the core's own too."""

    def __init__(self, key: str) -> None:
        self._key, self.name = key, key.removeprefix("relay.")

    @staticmethod
    def get(op_name: str) -> "Op":
        op = Op(op_name if op_name.startswith("relax.") else f"relay.{op_name}")
        if op._operator is None:
            refuse(op._key)
        return op

    @property
    def _operator(self) -> Definition | None:
        return OPERATORS.get(self._key)

    def __call__(self, *args: "ExprLike") -> "Call":
        return Call(self, args)

    def _identity(self) -> object:
        return self._key

    def __repr__(self) -> str:
        return f"Op({self.name})"


def get_op(op_name: str) -> Op:
    return Op.get(op_name)


class TypeData(Node):
    def __init__(
        self,
        header: types.GlobalTypeVar,
        type_vars: Iterable[types.Type],
        constructors: "Iterable[Constructor]",
    ) -> None:
        self.header, self.type_vars, self.constructors = header, as_array(type_vars), as_array(constructors)
        fields = {
            constructor.name_hint: types.nodes_of(constructor.inputs) for constructor in self.constructors
        }
        if len(fields) != len(self.constructors):
            raise InvalidValueError(f"two constructors of {header.name_hint} have one name")
        self._node = ir.TypeDef(fields, types.nodes_of(self.type_vars))
        for index, constructor in enumerate(self.constructors):
            constructor._join(self, index)

    def __repr__(self) -> str:
        return f"type {self.header.name_hint} {self._node!r}"


class Constructor(Node):
    """The core knows it by its name. That, or its tag, finds the last one that was made."""

    _known: ClassVar[dict[str | int, "Constructor"]] = {}

    def __init__(self, name_hint: str, inputs: Iterable[types.Type], belong_to: types.GlobalTypeVar) -> None:
        self.name_hint, self.inputs, self.belong_to, self.tag = name_hint, as_array(inputs), belong_to, -1
        self._known[name_hint] = self

    def _join(self, data: TypeData, index: int) -> None:
        self._data, self.tag = data, (zlib.crc32(data.header.name_hint.encode()) >> 13 << 12) + index
        self._known[self.name_hint] = self._known[self.tag] = self

    @classmethod
    def _find(cls, key: str | int) -> "Constructor":
        if key not in cls._known:
            raise InvalidValueError(f"no data type has the constructor {key!r}")
        return cls._known[key]

    @property
    def checked_type(self) -> types.FuncType:
        return types.FuncType(self.inputs, self.belong_to(*self._data.type_vars), self._data.type_vars)

    def __call__(self, *args: "ExprLike") -> "Call":
        return Call(self, args)

    def _identity(self) -> object:
        return self.belong_to.name_hint, self.name_hint

    def __repr__(self) -> str:
        return self.name_hint


def data_of(name: str, definition: ir.TypeDef) -> TypeData:
    header = types.GlobalTypeVar(name)
    constructors = [Constructor(own, view(fields), header) for own, fields in definition.constructors.items()]
    return TypeData(header, view(definition.type_params), constructors)


ExprLike: TypeAlias = Expr | TupleWrapper | Constructor


class Call(Expr, of=(ir.OpCall, ir.Call, ir.Construct)):
    def __init__(
        self,
        op: Op | ExprLike | str,
        args: Iterable[ExprLike],
        attrs: Attrs | Mapping[str, object] | None = None,
        type_args: Iterable[types.Type] | None = None,
        span: Span | None = None,
    ) -> None:
        op, args = Op.get(op) if isinstance(op, str) else op, _exprs(args)
        values = dict(attrs._values if isinstance(attrs, Attrs) else attrs or {})
        node: ir.Expr
        if isinstance(op, Constructor):
            node = ir.Construct(op.name_hint, map(node_of, args))
        elif not isinstance(op, Op):
            node = ir.Call(node_of(op), map(node_of, args))
        elif op._operator is None:
            node = ir.OpCall(op._key, map(node_of, args), values)
        else:
            self._operands, node = op._operator.call_node(args, values)
            self._scope = op._operator.scope
        self._hold(
            node, op=op, args=args, span=span, **({"type_args": as_array(type_args)} if type_args else {})
        )

    @functools.cached_property
    def op(self) -> Op | Constructor | Expr:
        if isinstance(self._node, ir.Call):
            return Expr._of(self._node.callee, self._scope)
        return (
            Op(self._node.op)
            if isinstance(self._node, ir.OpCall)
            else Constructor._find(self._node.constructor)
        )

    @functools.cached_property
    def _operands(self) -> Array[Expr]:
        """As the core has them, without a tuple around those of a list."""
        return Array(Expr._of(arg, self._scope) for arg in self._node.args)

    @functools.cached_property
    def args(self) -> Array[Expr]:
        operator = self.op._operator if isinstance(self.op, Op) else None
        return self._operands if operator is None else operator.arguments(self._operands, self._node.attrs)

    @property
    def attrs(self) -> Attrs | None:
        return Attrs(f"{self.op.name}.Attrs", self._node.attrs) if isinstance(self._node, ir.OpCall) else None

    @functools.cached_property
    def type_args(self) -> Array[types.Type]:
        return Array(
            arg.checked_type for arg in self.args if self._scope.is_inferred and isinstance(self.op, Op)
        )

    def _relax_type(self) -> Any:
        if not isinstance(self._node, ir.OpCall) or not self._node.op.startswith("relax."):
            return super()._relax_type()
        operands = [operand.ty for operand in self._operands]
        return view(type_of_call(self._node, operands, OPERATORS[self._node.op].options), RELAX)


class Let(Expr, of=ir.Let):
    body: Expr = part("body")

    def __init__(self, variable: Var, value: ExprLike, body: ExprLike, span: Span | None = None) -> None:
        """An imported model may have a pattern in the place of the variable."""
        node = ir.Let([(_node_of_binder(variable), node_of(value))], node_of(body))
        self._hold(node, var=variable, value=as_expr(value), body=as_expr(body), span=span)

    def _specialised(self) -> Expr:
        """One binding to a `Let`."""
        bindings, node = self._node.bindings, self._node.body
        if len(bindings) == 1 and bindings[0][0] is not None:
            return self
        for pattern, value in reversed(bindings):
            node = ir.Let([(ir.Var("_") if pattern is None else pattern, value)], node)
        return Expr._of(node, self._scope)

    @functools.cached_property
    def var(self) -> Any:
        return view(self._node.bindings[0][0], self._scope)

    @functools.cached_property
    def value(self) -> Expr:
        return Expr._of(self._node.bindings[0][1], self._scope)


_node_of_var, _node_of_binder = unwrapper(Var, "a variable"), unwrapper(View, "a variable")


class If(Expr, of=ir.If):
    cond: Expr = part("condition")
    true_branch: Expr = part("then_branch")
    false_branch: Expr = part("else_branch")

    def __init__(
        self, cond: ExprLike, true_branch: ExprLike, false_branch: ExprLike, span: Span | None = None
    ) -> None:
        condition, then, otherwise = parts = _exprs([cond, true_branch, false_branch])
        self._hold(
            ir.If(*map(node_of, parts)), cond=condition, true_branch=then, false_branch=otherwise, span=span
        )


class Function(Expr, of=ir.Function):
    """Its `attrs` are notes for people, which the core never sees."""

    params: Array[Var] = part("params")
    body: Expr = part("body")
    type_params: Array[types.TypeVar] = part("type_params")
    attrs: Attrs | None = None

    def __init__(
        self,
        params: Iterable[Var],
        body: ExprLike,
        ret_type: types.Type | None = None,
        type_params: Iterable[types.Type] | None = None,
        attrs: Attrs | None = None,
        span: Span | None = None,
    ) -> None:
        params, type_params = as_array(params), as_array(type_params)
        result = None if ret_type is None else types.node_of_type(ret_type)
        node = ir.Function(
            map(_node_of_var, params), node_of(body), result, map(types.node_of_type, type_params)
        )
        self._hold(
            node,
            params=params,
            body=as_expr(body),
            ret_type=ret_type,
            type_params=type_params,
            attrs=attrs,
            span=span,
        )

    @functools.cached_property
    def ret_type(self) -> types.Type | None:
        result: types.Type | None = (
            self.checked_type.ret_type if self._scope.is_inferred else view(self._node.result_type)
        )
        return result

    def _seen_in(self, scope: Scope) -> "Function":
        function = Function._of(self._node, scope)
        function.attrs = self.attrs
        return function

    def with_attr(self, attr_key_or_dict: str | dict[str, Any], attr_value: object = None) -> "Function":
        added = attr_key_or_dict if isinstance(attr_key_or_dict, dict) else {attr_key_or_dict: attr_value}
        function = self._seen_in(self._scope)
        function.attrs = Attrs("DictAttrs", (self.attrs._values if self.attrs else {}) | added)
        return function

    set_attribute = with_attrs = with_attr

    def without_attr(self, attr_key: str) -> "Function":
        function = self._seen_in(self._scope)
        if self.attrs is not None:
            function.attrs = Attrs(
                "DictAttrs", {k: x for k, x in self.attrs._values.items() if k != attr_key}
            )
        return function


class RefCreate(Expr, of=ir.RefNew):
    value: Expr = part("value")

    def __init__(self, value: ExprLike, span: Span | None = None) -> None:
        self._hold(ir.RefNew(node_of(value)), value=as_expr(value), span=span)


class RefRead(Expr, of=ir.RefRead):
    ref: Expr = part("ref")

    def __init__(self, ref: ExprLike, span: Span | None = None) -> None:
        self._hold(ir.RefRead(node_of(ref)), ref=ref, span=span)


class RefWrite(Expr, of=ir.RefWrite):
    ref: Expr = part("ref")
    value: Expr = part("value")

    def __init__(self, ref: ExprLike, value: ExprLike, span: Span | None = None) -> None:
        self._hold(ir.RefWrite(node_of(ref), node_of(value)), ref=ref, value=as_expr(value), span=span)


def bind(expr: Expr, binds: Mapping[Var, Expr]) -> Any:
    """A function loses the parameters that are bound."""
    node, values = node_of(expr), {_node_of_var(key): node_of(value) for key, value in binds.items()}
    if isinstance(node, ir.Function):
        kept = [param for param in node.params if param not in values]
        node = ir.Function(
            kept, node.body, node.result_type, node.type_params, result_names=node.result_names
        )
    return view(ir.substitute(node, values), Scope(expr._scope.relax))
