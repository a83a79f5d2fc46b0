"""The values that a module's methods work on. Each is a variable of the function that is being built."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.tvm import _expressions as relay
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._arrays import NDArray, array, fits
from ferrule.tvm._base import DataType, Node
from ferrule.tvm._relax import expressions as relax
from ferrule.tvm._relax import ops
from ferrule.tvm._relax.builder import BlockBuilder
from ferrule.tvm._relax.types import TensorType
from ferrule.tvm._types import TupleType

Size: TypeAlias = int | str | scalars.PrimExpr

_default_dtype = ["float32"]


def get_default_dtype() -> str:
    return _default_dtype[0]


def set_default_dtype(dtype: str) -> None:
    _default_dtype[0] = DataType(dtype)


def builder() -> BlockBuilder:
    if (current := BlockBuilder.current()) is None:
        raise InvalidValueError("a module's methods run only inside export_tvm or jit")
    return current


def wrap_nested(expr: relay.Expr, name: str) -> Any:
    """Binds it, and gives a tensor or a tuple of them."""
    var = expr if isinstance(expr, relay.Var) else builder().emit(expr, name)
    if isinstance(var.ty, TupleType):
        return tuple(wrap_nested(var[i], f"{name}.{i}") for i in range(len(var.ty.fields)))
    return Tensor(_expr=var)


def unwrapped(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [unwrapped(item) for item in value]
    return value._expr if isinstance(value, Tensor) else value


def emit(operator: Callable[..., relay.Expr], name: str, /, *args: object, **keywords: object) -> Any:
    """Applies one of Relax's operators to tensors."""
    named = {key: unwrapped(value) for key, value in keywords.items()}
    return wrap_nested(operator(*unwrapped(args), **named), name)


def _arithmetic(
    operator: Callable[..., relay.Expr], name: str, reflected: bool = False
) -> Callable[..., Any]:
    def method(self: "Tensor", other: "Tensor | scalars.ScalarLike") -> Any:
        if not isinstance(other, Tensor):
            other = Tensor.from_scalar(scalars.to_dim(other), self.dtype)
        return emit(operator, name, *((other, self) if reflected else (self, other)))

    return method


class Tensor(Node):
    __array_ufunc__ = None

    def __init__(self, *, _expr: relay.Expr) -> None:
        if not isinstance(_expr.ty, TensorType) or _expr.ty.shape is None:
            raise InvalidTypeError(f"a tensor of a module needs a known shape, and this is {_expr.ty}")
        self._expr = _expr

    @staticmethod
    def from_const(data: ArrayLike) -> "Tensor":
        return Tensor(_expr=relax.const(data))

    @staticmethod
    def from_scalar(data: float, dtype: str) -> "Tensor":
        return Tensor(_expr=relax.const(data, dtype))

    @staticmethod
    def from_ty(ty: TensorType, name: str = "tensor") -> "Tensor":
        return Tensor(_expr=relax.Var(name, ty))

    from_struct_info = from_ty

    @staticmethod
    def placeholder(shape: Iterable[Size], dtype: str, name: str = "tensor") -> "Tensor":
        sizes = [scalars.Var(size, "int64") if isinstance(size, str) else size for size in shape]
        return Tensor.from_ty(TensorType(sizes, dtype), name)

    @property
    def shape(self) -> list[Any]:
        return [int(size) if isinstance(size, scalars.IntImm) else size for size in self._expr.ty.shape]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> str:
        return str(self._expr.ty.dtype)

    __add__, __radd__ = _arithmetic(ops.add, "add"), _arithmetic(ops.add, "add", True)
    __sub__, __rsub__ = _arithmetic(ops.subtract, "subtract"), _arithmetic(ops.subtract, "subtract", True)
    __mul__, __rmul__ = _arithmetic(ops.multiply, "mul"), _arithmetic(ops.multiply, "mul", True)
    __truediv__, __rtruediv__ = _arithmetic(ops.divide, "divide"), _arithmetic(ops.divide, "divide", True)
    __lt__, __le__ = _arithmetic(ops.less, "less"), _arithmetic(ops.less_equal, "less_equal")
    __gt__, __ge__ = _arithmetic(ops.greater, "greater"), _arithmetic(ops.greater_equal, "greater_equal")
    maximum, minimum = _arithmetic(ops.maximum, "maximum"), _arithmetic(ops.minimum, "minimum")

    def astype(self, dtype: str) -> Any:
        return self if dtype == self.dtype else emit(ops.astype, "astype", self, dtype)

    def reshape(self, *shape: Size) -> Any:
        return emit(ops.reshape, "reshape", self, shape)

    def permute_dims(self, *axes: int) -> Any:
        return emit(ops.permute_dims, "permute_dims", self, axes or None)

    def repeat(self, repeats: int, axis: int | None = None) -> Any:
        return emit(ops.repeat, "repeat", self, repeats, axis)

    def __repr__(self) -> str:
        return f'Tensor({self.shape}, "{self.dtype}")'


class Parameter(Tensor):
    """A weight. It needs `data` only for `jit`."""

    def __init__(self, shape: Iterable[Size], dtype: str | None = None) -> None:
        super().__init__(_expr=Tensor.placeholder(shape, dtype or get_default_dtype(), "param")._expr)
        self._data: NDArray | None = None
        self.attrs: dict[str, object] = {}

    @property
    def data(self) -> NDArray | None:
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        if data is None:
            self._data = None
            return
        if not hasattr(data, "__dlpack__"):
            raise InvalidTypeError(f"a parameter's data must be an array, not a {type_name(data)}")
        value = array(np.asarray(data.detach() if hasattr(data, "detach") else data))
        declared = [size if isinstance(size, int) else str(size) for size in self.shape]
        if value.dtype != self.dtype or not fits(value.shape, declared):
            raise InvalidValueError(f"{self} cannot hold an array of {value.dtype}{list(value.shape)}")
        self._data = value

    def to(self, dtype: str | None = None) -> None:
        if dtype not in (None, self.dtype):
            if self._data is not None:
                raise InvalidValueError("a parameter that has data cannot change its dtype")
            self._expr = Tensor.placeholder(self.shape, str(dtype), "param")._expr
