"""Kernels that are written as Python functions with loops and conditions."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from ferrule._errors import InvalidTypeError
from ferrule.te._expr import Expr
from ferrule.te._tensor import Tensor

# While a script is being translated, its arrays are the translator's.
make_array: ContextVar[Callable[[Any, Any], Any]] = ContextVar("make_array", default=np.empty)


def output_tensor(shape: Any, dtype: Any = "float32") -> Any:
    """An array for a script to fill and return. It starts with no particular contents."""
    return make_array.get()(shape, dtype)


def allocate(shape: Any, dtype: Any = "float32") -> Any:
    """The same, for a script's own use."""
    return make_array.get()(shape, dtype)


def parallel(*bounds: Any) -> range:
    """Like `range`. The iterations run on many threads, if it is certain that they are independent."""
    return range(*bounds)


def unroll(*bounds: Any) -> range:
    """Like `range`, with fixed bounds. The body is copied for each value, which is a Python integer."""
    return range(*bounds)


def script(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a kernel. Given `te.Tensor`s it gives the tensors that it computes; given arrays it runs."""
    from ferrule.te._translate import translate  # It knows the functions above.

    if not hasattr(function, "__code__"):
        raise InvalidTypeError("te.script decorates a function")

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if any(isinstance(x, Tensor | Expr) for x in (*args, *keywords.values())):
            return translate(function, args, keywords)
        return function(*args, **keywords)

    return call
