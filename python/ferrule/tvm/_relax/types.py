"""Relax's types, which may leave a dtype, a shape or a rank unknown."""

import functools
from typing import Any

from ferrule import ir
from ferrule._errors import InvalidValueError
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import DataType, Node
from ferrule.tvm._containers import Array, as_array
from ferrule.tvm._expressions import Expr
from ferrule.tvm._targets import Target
from ferrule.tvm._types import Type, node_of_type
from ferrule.tvm._views import RELAX, part, view


def dims_of(values: Any) -> list[Any]:
    dims = [scalars.to_dim(size) for size in values]
    if any(isinstance(size, int) and size < 0 for size in dims):
        raise InvalidValueError(f"the shape {dims} has a negative size")
    return dims


def _sizes(dims: Any) -> Array:
    return Array(scalars.from_dim(size, "int64") for size in dims)


class VDevice(Node):
    """The core knows it by its name."""

    def __init__(self, target: Any = None, vdevice_id: int = 0, memory_scope: str = "global") -> None:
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
    def __init__(self, values: Any, span: Any = None) -> None:
        self._hold(ir.Shape(map(scalars.to_dim, values)))

    @functools.cached_property
    def _dims(self) -> Array:
        return _sizes(self._node.dims)

    @property
    def values(self) -> Array:
        return self._dims

    def __getitem__(self, index: int) -> Any:
        return self._dims[index]

    def __iter__(self) -> Any:
        return iter(self._dims)

    def __len__(self) -> int:
        return len(self._dims)


class _Ranked(Type):
    @property
    def ndim(self) -> int:
        return -1 if self._node.rank is None else int(self._node.rank)


class TensorType(_Ranked, of=ir.TensorType, relax=True):
    def __init__(
        self, shape: Any = None, dtype: Any = "float32", vdevice: Any = None, ndim: int = -1, span: Any = None
    ) -> None:
        rank = None if ndim == -1 else ndim
        if isinstance(shape, Expr) and not isinstance(shape, ShapeExpr):
            if not isinstance(shape.ty, ShapeType):
                raise InvalidValueError(f"a tensor's shape must be a shape, not {shape.ty}")
            shape, rank = shape._node, shape.ty._node.rank
        elif shape is not None:
            shape = dims_of(shape)
        device = (
            None
            if vdevice is None
            else repr(VDevice._named(vdevice) if isinstance(vdevice, str) else vdevice)
        )
        self._hold(
            ir.TensorType(
                shape, DataType(dtype) if dtype and dtype != "void" else None, rank=rank, device=device
            )
        )

    @functools.cached_property
    def shape(self) -> Any:
        return view(ir.Shape(shape) if isinstance(shape := self._node.shape, tuple) else shape, RELAX)

    @property
    def dtype(self) -> DataType | None:
        return None if self._node.dtype is None else DataType(self._node.dtype)

    @property
    def vdevice(self) -> VDevice | None:
        return None if self._node.device is None else VDevice._named(self._node.device)


class ShapeType(_Ranked, of=ir.ShapeType, relax=True):
    def __init__(self, values: Any = None, ndim: int = -1, span: Any = None) -> None:
        self._hold(
            ir.ShapeType(None if values is None else dims_of(values), rank=None if ndim == -1 else ndim)
        )

    @property
    def values(self) -> Array | None:
        return None if self._node.dims is None else _sizes(self._node.dims)


class FuncType(Type, of=ir.FuncType, relax=True):
    params, ret = part("params"), part("result")

    def __init__(self, params: Any, ret: Any, purity: bool = True, span: Any = None) -> None:
        self._hold(ir.FuncType(map(node_of_type, as_array(params)), node_of_type(ret)))


class ObjectType(Type, of=ir.TypeVar, relax=True):
    """Anything. To the core it is a type that is left open."""

    _OPEN = ir.TypeVar("object")

    def __init__(self, span: Any = None) -> None:
        self._hold(self._OPEN)
