"""Relay's types."""

import enum
import functools
from collections.abc import Iterable
from typing import Any

from numpy.typing import DTypeLike

from ferrule import ir
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import DataType, Span
from ferrule.tvm._containers import Array, Attrs, as_array
from ferrule.tvm._functions import EnvFunc
from ferrule.tvm._scalars import PrimExpr, SizeLike
from ferrule.tvm._views import View, part, plain, unwrapper


class Kind(enum.IntEnum):
    Type = 0
    ShapeVar = 1
    BaseType = 2
    Shape = 3
    Constraint = 4
    AdtHandle = 5
    TypeData = 6


class Type(View, of=(ir.ArrayType, ir.ShapeType)):
    def __call__(self, *args: "Type") -> "TypeCall":
        return TypeCall(self, args)


node_of_type = unwrapper(Type, "a type")


def _optional(type: Type | None) -> ir.Type | None:
    return None if type is None else node_of_type(type)


def nodes_of(types: Iterable[Type]) -> list[Any]:
    return [node_of_type(type) for type in types]


class TensorType(Type, of=ir.TensorType):
    def __init__(self, shape: Iterable[SizeLike], dtype: DTypeLike = "float32") -> None:
        shape = as_array(shape)
        self._hold(ir.TensorType(map(scalars.to_dim, shape), DataType(dtype)), shape=shape)

    @functools.cached_property
    def shape(self) -> Array[PrimExpr]:
        if not isinstance(dims := self._node.shape, tuple):
            raise InvalidValueError(f"{self} has no fixed rank")
        return Array(map(scalars.from_dim, dims))

    @property
    def dtype(self) -> DataType:
        return DataType(self._node.dtype)

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        if not all(isinstance(size, scalars.IntImm) for size in self.shape):
            raise InvalidTypeError(f"{self} has a size that is not fixed")
        return tuple(map(int, self.shape))


def scalar_type(dtype: DTypeLike) -> TensorType:
    return TensorType((), dtype)


def is_dynamic(tensor_type: Type) -> bool:
    return any(None in (type.shape or ()) for type in ir.walk(tensor_type._node, ir.TensorType))


class TupleType(Type, of=ir.TupleType):
    fields: Array[Type] = part("items")

    def __init__(self, fields: Iterable[Type], span: Span | None = None) -> None:
        fields = as_array(fields)
        self._hold(ir.TupleType(nodes_of(fields)), fields=fields, span=span)


class RefType(Type, of=ir.RefType):
    value: Type = part("content")

    def __init__(self, value: Type) -> None:
        self._hold(ir.RefType(node_of_type(value)), value=value)


class FuncType(Type, of=ir.FuncType):
    arg_types: Array[Type] = part("params")
    ret_type: Type | None = part("result")
    type_params: "Array[TypeVar]" = part("type_params")
    type_constraints: Array[Type] = part("constraints")

    def __init__(
        self,
        arg_types: Iterable[Type],
        ret_type: Type | None,
        type_params: Iterable[Type] | None = None,
        type_constraints: Iterable[Type] | None = None,
    ) -> None:
        args, params, constraints = as_array(arg_types), as_array(type_params), as_array(type_constraints)
        node = ir.FuncType(nodes_of(args), _optional(ret_type), nodes_of(params), nodes_of(constraints))
        self._hold(node, arg_types=args, ret_type=ret_type, type_params=params, type_constraints=constraints)


class TypeVar(Type, of=ir.TypeVar):
    name_hint: str = plain("name")

    def __init__(self, name_hint: str, kind: int = Kind.Type) -> None:
        if Kind(kind) > Kind.Constraint:
            raise InvalidValueError("only a GlobalTypeVar stands for a data type")
        self._hold(ir.TypeVar(name_hint, ir.Kind(Kind(kind).name)))

    @property
    def kind(self) -> Kind:
        return Kind[self._node.kind]

    @property
    def var(self) -> scalars.Var:
        return scalars.Var(self.name_hint)


class IncompleteType(Type):
    """A type parameter that nothing declares, so that inference decides it."""

    NAME = "?"

    def __init__(self, kind: int = Kind.Type) -> None:
        self._hold(TypeVar(self.NAME, kind)._node, kind=Kind(kind))


class TypeRelation(Type, of=ir.TypeRelation):
    args: Array[Type] = part("args")
    num_inputs: int = plain("inputs")

    def __init__(
        self, func: EnvFunc | None, args: Iterable[Type], num_inputs: int, attrs: Attrs | None
    ) -> None:
        args, name = as_array(args), None if func is None else func.name.removeprefix(EnvFunc.RELATIONS)
        self._hold(
            ir.TypeRelation(name, nodes_of(args), num_inputs, None if attrs is None else attrs._values),
            args=args,
        )

    @property
    def func(self) -> EnvFunc | None:
        return EnvFunc(EnvFunc.RELATIONS + self._node.name) if self._node.name else None

    @property
    def attrs(self) -> Attrs | None:
        return Attrs("Attrs", self._node.attrs) if self._node.attrs else None


class GlobalTypeVar(Type):
    """Two of one name are the same."""

    name_hint: str = plain("name")

    def __init__(self, name_hint: str, kind: int = Kind.AdtHandle) -> None:
        self._hold(ir.DataType(name_hint), kind=Kind(kind))

    var = TypeVar.var


class TypeCall(Type, of=ir.DataType):
    args: Array[Type] = part("args")

    def __init__(self, func: Type, args: Iterable[Type]) -> None:
        args = as_array(args)
        self._hold(
            ir.DataType(func.name_hint if isinstance(func, GlobalTypeVar | TypeVar) else "", nodes_of(args)),
            func=func,
            args=args,
        )

    @functools.cached_property
    def func(self) -> GlobalTypeVar:
        return GlobalTypeVar(self._node.name)


def without_size_params(type: ir.Type) -> ir.Type:
    """TVM's function types do not list their sizes."""
    rewritten: ir.Type = ir.rewrite(
        type, lambda f: ir.FuncType(f.params, f.result, f.type_params, f.constraints), ir.FuncType
    )
    return rewritten
