"""Tensor expressions."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, ParamSpec, TypeAlias, TypeVar

from numpy.typing import DTypeLike

from ferrule import ir, te
from ferrule._arguments import as_list
from ferrule._errors import InvalidValueError
from ferrule.tvm import _intrinsics as intrinsics
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._axes import IterVar
from ferrule.tvm._base import DataType, Node
from ferrule.tvm._containers import Array, Map, items_of
from ferrule.tvm._expressions import ExprLike, node_of
from ferrule.tvm._ops import elementwise
from ferrule.tvm._scalars import ScalarLike, ShapeLike, SizeLike
from ferrule.tvm._views import view

_Params = ParamSpec("_Params")
_T = TypeVar("_T")


class Tensor(Node):
    __array_ufunc__ = None

    def __init__(self, tensor: te.Tensor) -> None:
        self._tensor, self.dtype, self.ndim = tensor, DataType(tensor.dtype), tensor.ndim
        self.op = Operation.of(tensor.op)

    @functools.cached_property
    def shape(self) -> Array[scalars.PrimExpr]:
        return Array(map(scalars.from_dim, self._tensor.shape))

    @property
    def name(self) -> str:
        return str(self.op.name if self.op.num_outputs == 1 else f"{self.op.name}.v{self.value_index}")

    @property
    def value_index(self) -> int:
        return self._tensor.op.outputs.index(self._tensor)

    def __call__(self, *indices: ScalarLike) -> scalars.PrimExpr:
        if len(indices) != self.ndim:
            raise InvalidValueError(f"{self.name} has {self.ndim} axes, but is given {len(indices)} indices")
        return scalars.PrimExpr(self._tensor[tuple(scalars.as_scalar(index)._value for index in indices)])

    def __getitem__(self, indices: ScalarLike | Sequence[ScalarLike]) -> "scalars.PrimExpr | TensorSlice":
        positions = items_of(indices)
        return TensorSlice(self, positions) if len(positions) < self.ndim else self(*positions)

    __iter__ = None

    def _as_scalar(self) -> scalars.PrimExpr:
        return self()

    def _beside(self, other: "TensorLike") -> "Tensor | scalars.PrimExpr":
        """Without axes, and beside a scalar, it is inside a formula."""
        return self() if self.ndim == 0 and isinstance(other, scalars.PrimExpr) else self

    def __add__(self, other: "TensorLike") -> "Tensor | scalars.PrimExpr":
        return add(self._beside(other), other)

    def __radd__(self, other: "TensorLike") -> "Tensor | scalars.PrimExpr":
        return add(other, self._beside(other))

    def __sub__(self, other: "TensorLike") -> "Tensor | scalars.PrimExpr":
        return subtract(self._beside(other), other)

    def __rsub__(self, other: "TensorLike") -> "Tensor | scalars.PrimExpr":
        return subtract(other, self._beside(other))

    def __mul__(self, other: "TensorLike") -> "Tensor | scalars.PrimExpr":
        return multiply(self._beside(other), other)

    def __rmul__(self, other: "TensorLike") -> "Tensor | scalars.PrimExpr":
        return multiply(other, self._beside(other))

    def __truediv__(self, other: "TensorLike") -> "Tensor | scalars.PrimExpr":
        return divide(self._beside(other), other)

    def __rtruediv__(self, other: "TensorLike") -> "Tensor | scalars.PrimExpr":
        return divide(other, self._beside(other))

    def __neg__(self) -> "Tensor":
        return apply(elementwise.negative, self)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        return apply(elementwise.cast, self, dtype)

    def _identity(self) -> object:
        return self._tensor

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, op.name={self.op.name})"


TensorLike: TypeAlias = Tensor | ScalarLike


class TensorSlice(Node):
    """A tensor with its first indices given."""

    def __init__(self, tensor: Tensor, indices: list[ScalarLike]) -> None:
        self.tensor, self.indices, self.dtype = tensor, indices, tensor.dtype

    def __getitem__(self, indices: ScalarLike | Sequence[ScalarLike]) -> "scalars.PrimExpr | TensorSlice":
        return self.tensor[(*self.indices, *items_of(indices))]


class Operation(Node):
    """`body`, `tag` and `attrs` are as they were given."""

    _written: ClassVar[weakref.WeakValueDictionary[int, "Operation"]] = weakref.WeakValueDictionary()

    def __init__(self, op: te.Operation) -> None:
        self._op, self.name, self.num_outputs, self.tag = op, op.name, len(op.outputs), ""
        self.attrs: Map[str, object] = Map()

    @classmethod
    def of(cls, op: te.Operation) -> "Operation":
        kind = PlaceholderOp if op._tensor.is_placeholder() else ComputeOp
        return cls._written.setdefault(hash(op), kind(op))

    def output(self, index: int) -> Tensor:
        return Tensor(self._op.outputs[index])

    @functools.cached_property
    def input_tensors(self) -> Array[Tensor]:
        return Array(map(Tensor, self._op.input_tensors))

    def _identity(self) -> object:
        return self._op


class PlaceholderOp(Operation):
    pass


class ComputeOp(Operation):
    body: Array[scalars.PrimExpr | intrinsics.Reduce]

    @functools.cached_property
    def axis(self) -> Array[IterVar]:
        return Array(IterVar(axis, IterVar.DataPar) for axis in self._op.axis)

    @functools.cached_property
    def reduce_axis(self) -> Array[IterVar]:
        return Array(IterVar(axis, IterVar.CommReduce) for axis in self._op.reduce_axis)


def tensors_of(result: te.Tensor | tuple[te.Tensor, ...]) -> Any:
    """For one tensor of the core, or a tuple of them."""
    return tuple(map(Tensor, result)) if isinstance(result, tuple) else Tensor(result)


def _sizes(shape: SizeLike | ShapeLike) -> list[int | te.Expr | None]:
    return [scalars.to_size(size) for size in items_of(shape)]


def placeholder(
    shape: SizeLike | ShapeLike, dtype: DTypeLike | None = None, name: str = "placeholder"
) -> Tensor:
    return Tensor(te.placeholder(_sizes(shape), DataType(dtype or "float32"), name))


def compute(
    shape: SizeLike | ShapeLike,
    fcompute: Callable[..., object],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, object] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    body: list[scalars.PrimExpr | intrinsics.Reduce] = []

    @functools.wraps(fcompute)
    def element(*axes: te.Axis) -> list[te.Expr | te.Reduction]:
        result = fcompute(*(scalars.Var(axis.name, value=axis) for axis in axes))
        body.extend(x if isinstance(x, intrinsics.Reduce) else scalars.as_scalar(x) for x in items_of(result))
        return [x._value if isinstance(x, intrinsics.Reduce) else x._as(x.dtype) for x in body]

    result = tensors_of(te.compute(_sizes(shape), element, name))
    op = as_list(result)[0].op
    op.body, op.tag, op.attrs = Array(body), tag or tag_scope._current, Map(attrs)
    op._inputs = op.input_tensors  # They keep what they were given for as long as this lives.
    return result


def scan(
    init: Tensor | Sequence[Tensor],
    update: Tensor | Sequence[Tensor],
    state_placeholder: Tensor | Sequence[Tensor],
    inputs: object = None,
    name: str = "scan",
    tag: str = "",
    attrs: Mapping[str, object] | None = None,
) -> Any:
    parts = [Array(items_of(x)) for x in (init, update, state_placeholder)]
    firsts, updates, states = ([x._tensor for x in part] for part in parts)
    results = as_list(tensors_of(te.scan(firsts, updates, states, name)))
    vars(results[0].op).update(zip(("init", "update", "state_placeholder"), parts, strict=True), tag=tag)
    return results[0] if len(results) == 1 else results


class tag_scope:  # noqa: N801 - TVM's name.
    """Tags the computations in a `with` block or a decorated function."""

    _current = ""

    def __init__(self, tag: str) -> None:
        self._tag, self._outer = tag, ""

    def __enter__(self) -> None:
        self._outer, tag_scope._current = tag_scope._current, self._tag

    def __exit__(self, *_: object) -> None:
        tag_scope._current = self._outer

    def __call__(self, function: Callable[_Params, _T]) -> Callable[_Params, _T]:
        @functools.wraps(function)
        def tagged(*args: _Params.args, **keywords: _Params.kwargs) -> _T:
            with tag_scope(self._tag):
                return function(*args, **keywords)

        return tagged


# ---- Relay's operators on tensors, which a tensor's arithmetic and TOPI are made of ----


def _replaced(value: object, change: Callable[[Tensor], object]) -> Any:
    if isinstance(value, list | tuple | Array):
        return [_replaced(item, change) for item in value]
    return change(value) if isinstance(value, Tensor) else value


def apply(operator: Callable[..., ExprLike], *args: object, **keywords: object) -> Tensor:
    """For an operator with one result."""
    result: Tensor = apply_any(operator, *args, **keywords)
    return result


def apply_any(operator: Callable[..., ExprLike], *args: object, **keywords: object) -> Any:
    """Gives a tensor, or a list of them."""
    tensors: list[Tensor] = []
    _replaced([args, list(keywords.values())], tensors.append)

    def formula(*params: ir.Expr) -> ir.Expr:
        pending = iter(params)
        given, named = _replaced([args, list(keywords.values())], lambda _: view(next(pending)))
        return node_of(operator(*given, **dict(zip(keywords, named, strict=True))))

    name = "T_" + getattr(operator, "key", "topi").rpartition(".")[2]
    result = tensors_of(te.call(formula, *(tensor._tensor for tensor in tensors), name=name))
    return list(result) if isinstance(result, tuple) else result


def as_tensor(value: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    if isinstance(value, Tensor):
        return value if dtype in (None, value.dtype) else apply(elementwise.cast, value, dtype)
    number = scalars.as_scalar(value)
    tensor: Tensor = compute((), lambda: number.astype(dtype or number.dtype), "scalar")
    return tensor


def binary(
    operator: Callable[..., ExprLike], on_scalars: Callable[..., scalars.PrimExpr]
) -> Callable[[TensorLike, TensorLike], Tensor | scalars.PrimExpr]:
    """Either operand may be a scalar, and dtypes mix as they do among scalars."""

    def call(lhs: TensorLike, rhs: TensorLike) -> Tensor | scalars.PrimExpr:
        if not isinstance(lhs, Tensor) and not isinstance(rhs, Tensor):
            return scalars.folded(on_scalars(lhs, rhs))
        dtype = scalars.common_dtype(
            *(x.dtype if isinstance(x, Tensor) else scalars.as_scalar(x).dtype for x in (lhs, rhs))
        )
        return apply(operator, as_tensor(lhs, dtype), as_tensor(rhs, dtype))

    return call


add = binary(elementwise.add, scalars.Add)
subtract = binary(elementwise.subtract, scalars.Sub)
multiply = binary(elementwise.multiply, scalars.Mul)
divide = binary(elementwise.divide, scalars.Div)
