"""What translations share. Each works on expressions of `ferrule.ir`."""

import math
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, TypeAlias, TypeVar

import numpy as np

from ferrule import ir, ops
from ferrule._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ferrule.ir._expressions import as_expr
from ferrule.tvm._base import Attributes, DataType

Size: TypeAlias = int | ir.Scalar
Sizes: TypeAlias = tuple[Size, ...]
Amount: TypeAlias = float | ir.Scalar  # A number, or a formula of sizes.
Ints: TypeAlias = tuple[int, ...]
Axes: TypeAlias = int | Ints
PerAxis: TypeAlias = int | Ints  # One may stand for all.


_T = TypeVar("_T")


class _KnownTensor(Protocol):
    """The type of an operand while it is translated."""

    shape: Sizes
    dtype: np.dtype[np.generic]


def type_of(x: ir.Expr) -> _KnownTensor:
    return typing.cast(_KnownTensor, x.type if isinstance(x, ir.Var) else ir.infer_type(x))


def shape(x: ir.Expr) -> Sizes:
    return tuple(type_of(x).shape)


def rank(x: ir.Expr) -> int:
    return len(shape(x))


def dtype_of(x: ir.Expr) -> DataType:
    return DataType(type_of(x).dtype)


def is_float(x: ir.Expr) -> bool:
    return "float" in dtype_of(x)


def floats(x: ir.Expr) -> ir.Expr:
    if not is_float(x):
        raise InvalidTypeError(f"the operand must be a float, not {dtype_of(x)}")
    return x


def integers(x: ir.Expr) -> ir.Expr:
    if "int" not in dtype_of(x):
        raise InvalidTypeError(f"expected integers, but got {dtype_of(x)}")
    return x


def cast(x: ir.Expr, dtype: str | None) -> ir.Expr:
    """No dtype, or an empty name, leaves it as it is."""
    return ops.cast(x, DataType(dtype)) if dtype and dtype != "void" else x


def scalar(value: ir.Expr | Amount, dtype: str | None) -> ir.Expr:
    """Of a number, a size or a tensor."""
    if isinstance(value, ir.Expr | ir.Scalar):
        return cast(as_expr(value), dtype)
    return cast(ir.Constant(np.asarray(value)), dtype)


def truth(x: ir.Expr) -> ir.Expr:
    return cast(x, "bool")


def listed(value: _T | tuple[_T, ...]) -> tuple[_T, ...]:
    return value if isinstance(value, tuple) else (value,)


def per_axis(value: _T | tuple[_T, ...], count: int, name: str) -> tuple[_T, ...]:
    """One value may stand for all."""
    if len(values := listed(value)) not in (1, count):
        raise InvalidValueError(f"{name} has {len(values)} entries, where {count} are needed")
    return values * (count // len(values))


def axis_of(axis: int, count: int) -> int:
    if not -count <= axis < count:
        raise InvalidValueError(f"axis {axis} is out of range for rank {count}")
    return axis % count


def arguments(scope: Attributes) -> Attributes:
    """Of the `locals()` of a translation that is made for each `count` of axes, and each way to `combine`."""
    return {name: value for name, value in scope.items() if name not in ("count", "combine")}


def choice(name: str, given: str, /, **choices: _T) -> _T:
    if given not in choices:
        raise InvalidValueError(f"{name} cannot be {given!r}; it may be {', '.join(choices)}")
    return choices[given]


def require_rank(x: ir.Expr, count: int, name: str = "the data") -> ir.Expr:
    if rank(x) != count:
        raise InvalidValueError(f"{name} must have {count} axes, but has {rank(x)}")
    return x


def checked(x: ir.Expr, condition: ir.Scalar | bool, message: str) -> ir.Expr:
    return ir.Let([(None, ir.Require(condition, message))], x)


def with_shape(x: ir.Expr, wanted: Sequence[Size], name: str) -> ir.Expr:
    """Checks that it has that shape."""
    result, message = x, f"{name} must have shape {list(wanted)}, not {list(shape(x))}"
    for size, other in zip(shape(require_rank(x, len(wanted), name)), wanted, strict=True):
        result = checked(result, ir.scalar("eq", size, other), message)
    return ops.reshape(result, wanted)


def with_sizes(sizes: ir.Expr | Size | Sizes | None, use: Callable[[Sizes], ir.Expr]) -> ir.Expr:
    """Reads them when the program runs, if they are a tensor."""
    if not isinstance(sizes, ir.Expr):
        return use(() if sizes is None else listed(sizes))
    if not isinstance(count := math.prod(shape(sizes)), int):
        raise UnsupportedError("a tensor of sizes must have a fixed length")
    names = tuple(ir.size("size", fresh=True) for _ in range(count))
    result = use(names)
    return ir.Let([(None, ir.Narrow(sizes, ir.ShapeType(names)))], result)


def move_axis(x: ir.Expr, source: int, place: int) -> ir.Expr:
    order = list(range(rank(x)))
    order.insert(axis_of(place, rank(x)), order.pop(axis_of(source, rank(x))))
    return ops.transpose(x, order)


def slice_axis(x: ir.Expr, axis: int, start: Size, size: Size) -> ir.Expr:
    """The run fails unless all of it is there."""
    sizes = list(shape(x))
    starts: list[Size] = [0] * len(sizes)
    sizes[axis_of(axis, len(sizes))], starts[axis] = size, start
    return ops.slice(x, starts, sizes, [1] * len(sizes))


def along(vector: ir.Expr, axes: Axes, x: ir.Expr, name: str) -> ir.Expr:
    """A tensor with the sizes of these axes of `x`, laid along them."""
    own = [axis_of(axis, rank(x)) for axis in listed(axes)]
    vector = with_shape(vector, [shape(x)[axis] for axis in own], name)
    ordered = ops.transpose(vector, sorted(range(len(own)), key=own.__getitem__))
    return ops.reshape(ordered, [size if axis in own else 1 for axis, size in enumerate(shape(x))])


def _axes_in(layout: str) -> list[tuple[str, int]]:
    """`NCHW4c` has the outer axes N, C, H and W, and then an inner part of C, of size 4."""
    if not re.fullmatch(r"([A-Z]|[1-9]\d*[a-z])*", layout):
        raise InvalidValueError(f"{layout!r} is not a layout")
    return [(name, int(size or 0)) for size, name in re.findall(r"(\d*)(\D)", layout)]


def shape_in(layout: str, sizes: Mapping[str, Size]) -> list[Size]:
    """For these sizes of whole axes."""
    inner = {name.upper(): size for name, size in _axes_in(layout) if size}
    return [size or sizes[name] // inner.get(name, 1) for name, size in _axes_in(layout)]


def sizes_in(layout: str, dims: Sequence[Size]) -> dict[str, Size]:
    if len(axes := _axes_in(layout)) != len(dims):
        raise InvalidValueError(f"the layout {layout} has {len(axes)} axes, but the tensor has {len(dims)}")
    sizes: dict[str, Size] = {}
    for (name, size), dim in zip(axes, dims, strict=True):
        sizes[name.upper()] = sizes.get(name.upper(), 1) * (size or dim)
    return sizes


def relayout(x: ir.Expr, source: str, target: str) -> ir.Expr:
    sizes = sizes_in(source, shape(x))
    old, new = ([name for name, _ in _axes_in(layout)] for layout in (source, target))
    if set(sizes) != {name.upper() for name in new} or len(set(old)) < len(old) or len(set(new)) < len(new):
        raise InvalidValueError(f"the layout {source} does not convert to {target}")

    def grouped(names: list[str]) -> list[str]:
        return [name for whole in sizes for name in (whole, whole.lower()) if name in names]

    dims = dict(zip(new, shape_in(target, sizes), strict=True))
    x = ops.reshape(
        ops.transpose(x, [old.index(name) for name in grouped(old)]), [dims[name] for name in grouped(new)]
    )
    return ops.transpose(x, [grouped(new).index(name) for name in new])
