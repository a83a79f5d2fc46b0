"""Hybrid scripts, as `ferrule.te.script` with TVM's built-in names."""

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrule import te
from ferrule._arrays import DTYPE_NUMBERS, named_dtype
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._containers import Array
from ferrule.tvm._tensors import Tensor, tensors_of

_BUILT_INS: dict[str, object] = {
    **{name: named_dtype(name).type for name in DTYPE_NUMBERS if name != "bool"},
    **{name: getattr(te, name) for name in ("exp", "log", "sqrt", "tanh", "sigmoid", "floor", "ceil")},
    "output_tensor": te.output_tensor,
    "allocate": lambda shape, dtype="float32", scope="global": te.allocate(shape, dtype),
    "parallel": te.parallel,
    "vectorize": range,
    "unroll": te.unroll,
    "const_range": te.unroll,
    "rsqrt": lambda x: 1 / te.sqrt(x),
    "power": lambda x, y: x**y,
    "ceil_div": lambda a, b: (a + b - 1) // b,
    "likely": lambda condition: condition,
}


def _to_core(value: object) -> Any:
    if isinstance(value, Array | list | tuple):
        return tuple(map(_to_core, value))
    if isinstance(value, scalars.IntImm | scalars.FloatImm):
        return value.value
    if isinstance(value, scalars.PrimExpr):
        return value._value
    return (
        value._tensor
        if isinstance(value, Tensor)
        else value._in_core()
        if isinstance(value, types.FunctionType) and hasattr(value, "_in_core")
        else value
    )


def script(pyfunc: Callable[..., object]) -> Callable[..., Any]:
    def in_core() -> Callable[..., Any]:
        code = pyfunc.__code__
        named = {
            name: _to_core(pyfunc.__globals__[name]) for name in code.co_names if name in pyfunc.__globals__
        }
        cells = tuple(types.CellType(_to_core(cell.cell_contents)) for cell in pyfunc.__closure__ or ())
        names = pyfunc.__globals__ | named | _BUILT_INS
        return te.script(types.FunctionType(code, names, pyfunc.__name__, pyfunc.__defaults__, cells))

    @functools.wraps(pyfunc)
    def call(*args: object, **keywords: object) -> Any:
        result = in_core()(*map(_to_core, args), **{name: _to_core(x) for name, x in keywords.items()})
        first = result[0] if isinstance(result, tuple) else result
        return result if isinstance(first, np.ndarray) else tensors_of(result)

    call._in_core = in_core  # type: ignore[attr-defined]
    return call
