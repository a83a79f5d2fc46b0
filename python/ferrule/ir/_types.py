"""Types. Making one checks nothing: `check_kind` and inference do."""

import enum
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ferrule import _core
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.ir._node import Node, field
from ferrule.ir._scalar import Dim, Scalar


class Kind(enum.StrEnum):
    """What a type parameter may stand for."""

    Type = "Type"
    Shape = "Shape"
    ShapeVar = "ShapeVar"
    BaseType = "BaseType"
    Constraint = "Constraint"


class Type(Node):
    """`==` ignores the names of bound parameters, and whether parts are shared."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Type) and _core.structural_equal(self, other, False)

    def __hash__(self) -> int:
        return _core.structural_hash(self)


def _shape_fields(dims: Iterable[Dim] | None, rank: int | None) -> dict[str, Any]:
    if dims is None:
        return {"rank": -1 if rank is None else rank}
    if isinstance(dims, str) or not isinstance(dims, Iterable):
        raise InvalidTypeError(f"a shape must be a tuple, not {dims!r}")
    sizes = tuple(dims)
    if rank not in (None, len(sizes)):
        raise InvalidValueError(f"the shape {sizes} does not have rank {rank}")
    return {"dims": sizes, "rank": len(sizes)}


class _Ranked(Type):
    @property
    def rank(self) -> int | None:
        rank: int = self._handle.field("rank")
        return None if rank < 0 else rank


class TensorType(_Ranked):
    """A tensor. What is left out is unknown.

    Args:
        shape: Its dimensions, or a variable that holds a shape, or a `TypeVar` of kind Shape.
        dtype: What numpy takes as one, a name such as "f32", or a `TypeVar` of kind BaseType.
        rank: For when only that is known.
        device: Where it must be.
    """

    def __init__(
        self,
        shape: Iterable[Dim] | Node | None = None,
        dtype: Any = None,
        *,
        rank: int | None = None,
        device: str | None = None,
    ) -> None:
        fields = _shape_fields(None if isinstance(shape, Node) else shape, rank)
        if isinstance(shape, Node):
            fields["shape_var"] = shape
        fields["dtype_var" if isinstance(dtype, Node) else "dtype"] = dtype
        super().__init__(device=device or "", **fields)

    @property
    def shape(self) -> tuple[Dim, ...] | Node | None:
        shape: tuple[Dim, ...] | Node | None = self._handle.field("shape_var")
        return self._handle.field("dims") if shape is None else shape

    @property
    def dtype(self) -> "np.dtype[Any] | TypeVar | None":
        dtype: np.dtype[Any] | TypeVar | None = self._handle.field("dtype_var")
        return self._handle.field("dtype") if dtype is None else dtype

    @property
    def device(self) -> str | None:
        return self._handle.field("device") or None


class ShapeType(_Ranked):
    """The shape of a tensor, as a value."""

    dims: tuple[Dim, ...] | None = field()

    def __init__(self, dims: Iterable[Dim] | None = None, *, rank: int | None = None) -> None:
        super().__init__(**_shape_fields(dims, rank))


class TupleType(Type):
    items: tuple[Type, ...] = field()

    def __init__(self, items: Iterable[Type]) -> None:
        super().__init__(items=items)


class ArrayType(Type):
    element: Type = field()

    def __init__(self, element: Type) -> None:
        super().__init__(element=element)


class RefType(Type):
    content: Type = field()

    def __init__(self, content: Type) -> None:
        super().__init__(content=content)


class TypeVar(Type):
    """A type parameter. Two are the same only if they are the same node."""

    name: str = field()

    def __init__(self, name: str = "", kind: Kind = Kind.Type) -> None:
        super().__init__(name=name, stands_for=kind)

    @property
    def kind(self) -> Kind:
        return Kind(self._handle.field("stands_for"))


class TypeRelation(Type):
    """A named constraint between types, of which the first `inputs` determine the rest."""

    name: str = field()
    args: tuple[Type, ...] = field()
    inputs: int = field()

    def __init__(
        self, name: str | None, args: Iterable[Node], inputs: int, attrs: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(name=name or "", args=args, inputs=inputs, attrs=dict(attrs or {}).items())

    @property
    def attrs(self) -> dict[str, Any]:
        return dict(self._handle.field("attrs"))


class FuncType(Type):
    """Each call chooses the `type_params` and `size_params` anew, within the `constraints`."""

    params: tuple[Type, ...] = field()
    result: Type | None = field()
    type_params: tuple[TypeVar, ...] = field()
    constraints: tuple[Type, ...] = field()
    size_params: tuple[Scalar, ...] = field()

    def __init__(
        self,
        params: Iterable[Type],
        result: Type | None,
        type_params: Iterable[TypeVar] = (),
        constraints: Iterable[Type] = (),
        size_params: Iterable[Scalar | str] = (),
    ) -> None:
        super().__init__(
            params=params,
            result=result,
            type_params=type_params,
            constraints=constraints,
            size_params=size_params,
        )


class DataType(Type):
    """An algebraic data type of the module, applied to its arguments."""

    name: str = field()
    args: tuple[Type, ...] = field()

    def __init__(self, name: str, args: Iterable[Type] = ()) -> None:
        super().__init__(name=name, args=args)


class TypeDef(Type):
    """Defines a data type by the fields of each constructor. With none, the type is opaque."""

    type_params: tuple[TypeVar, ...] = field()

    def __init__(
        self, constructors: Mapping[str, Iterable[Type]], type_params: Iterable[TypeVar] = ()
    ) -> None:
        super().__init__(constructors=dict(constructors).items(), type_params=type_params)

    @property
    def constructors(self) -> dict[str, tuple[Type, ...]]:
        return dict(self._handle.field("constructors"))
