"""Relax's types, which may leave a dtype, a shape or a rank unknown."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from numpy.typing import DTypeLike

from ferrule import ir
from ferrule._errors import InvalidValueError
from ferrule.ir._scalar import Dim
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import DataType, Node, Span
from ferrule.tvm._containers import Array, as_array
from ferrule.tvm._expressions import Expr
from ferrule.tvm._scalars import PrimExpr, SizeLike
from ferrule.tvm._targets import Target, TargetLike
from ferrule.tvm._types import Type, node_of_type
from ferrule.tvm._views import RELAX, part, view


def dims_of(values: Iterable[SizeLike]) -> list[Dim]:
    dims = [scalars.to_dim(size) for size in values]
    if any(isinstance(size, int) and size < 0 for size in dims):
        raise InvalidValueError(f"the shape {dims} has a negative size")
    return dims


def _sizes(dims: Iterable[Dim]) -> Array[PrimExpr]:
    return Array(scalars.from_dim(size, "int64") for size in dims)


class VDevice(Node):
    """The core knows it by its name."""

    def __init__(
        self, target: TargetLike | None = None, vdevice_id: int = 0, memory_scope: str = "global"
    ) -> None:
        self.target, self.vdevice_id, self.memory_scope = Target(target or "llvm"), vdevice_id, memory_scope

    @staticmethod
    def _named(name: str) -> "VDevice":
        target, index, scope = (*name.rsplit(":", 2), *("0", "global")[min(name.count(":"), 2) :])
        return VDevice(target, int(index), scope)

    def __repr__(self) -> str:
        return f"{self.target}:{self.vdevice_id}:{self.memory_scope}"

    def _identity(self) -> object:
        return "device", repr(self)


class ShapeExpr(Expr, of=ir.Shape, relax=True):
    def __init__(self, values: Iterable[SizeLike], span: Span | None = None) -> None:
        self._hold(ir.Shape(map(scalars.to_dim, values)))

    @functools.cached_property
    def _dims(self) -> Array[PrimExpr]:
        return _sizes(self._node.dims)

    @property
    def values(self) -> Array[PrimExpr]:
        return self._dims

    def __getitem__(self, index: int) -> Any:
        return self._dims[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._dims)

    def __len__(self) -> int:
        return len(self._dims)


class _Ranked(Type):
    @property
    def ndim(self) -> int:
        return -1 if self._node.rank is None else int(self._node.rank)


class TensorType(_Ranked, of=ir.TensorType, relax=True):
    def __init__(
        self,
        shape: Expr | Iterable[SizeLike] | None = None,
        dtype: DTypeLike | None = "float32",
        vdevice: VDevice | str | None = None,
        ndim: int = -1,
        span: Span | None = None,
    ) -> None:
        rank = None if ndim == -1 else ndim
        sizes: list[Dim] | ir.Expr | None = None
        if isinstance(shape, Expr) and not isinstance(shape, ShapeExpr):
            if not isinstance(shape.ty, ShapeType):
                raise InvalidValueError(f"a tensor's shape must be a shape, not {shape.ty}")
            sizes, rank = shape._node, shape.ty._node.rank
        elif shape is not None:
            sizes = dims_of(shape)
        device = (
            None
            if vdevice is None
            else repr(VDevice._named(vdevice) if isinstance(vdevice, str) else vdevice)
        )
        self._hold(
            ir.TensorType(
                sizes, DataType(dtype) if dtype and dtype != "void" else None, rank=rank, device=device
            )
        )

    @functools.cached_property
    def shape(self) -> Expr | None:
        held: Expr | None = view(
            ir.Shape(shape) if isinstance(shape := self._node.shape, tuple) else shape, RELAX
        )
        return held

    @property
    def dtype(self) -> DataType | None:
        return None if self._node.dtype is None else DataType(self._node.dtype)

    @property
    def vdevice(self) -> VDevice | None:
        return None if self._node.device is None else VDevice._named(self._node.device)


class ShapeType(_Ranked, of=ir.ShapeType, relax=True):
    def __init__(
        self, values: Iterable[SizeLike] | None = None, ndim: int = -1, span: Span | None = None
    ) -> None:
        self._hold(
            ir.ShapeType(None if values is None else dims_of(values), rank=None if ndim == -1 else ndim)
        )

    @property
    def values(self) -> Array[PrimExpr] | None:
        return None if self._node.dims is None else _sizes(self._node.dims)


class FuncType(Type, of=ir.FuncType, relax=True):
    params: Array[Type] = part("params")
    ret: Type = part("result")

    def __init__(
        self, params: Iterable[Type], ret: Type, purity: bool = True, span: Span | None = None
    ) -> None:
        self._hold(ir.FuncType(map(node_of_type, as_array(params)), node_of_type(ret)))


class ObjectType(Type, of=ir.TypeVar, relax=True):
    """Anything. To the core it is a type that is left open."""

    _OPEN = ir.TypeVar("object")

    def __init__(self, span: Span | None = None) -> None:
        self._hold(self._OPEN)
