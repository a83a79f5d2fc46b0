"""Kernels that are written as Python functions with loops and conditions."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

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
