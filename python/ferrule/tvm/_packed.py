"""Calls of registered functions that fill some of their arguments, as TVM's packed functions do."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import ferrule
from ferrule._errors import UnsupportedError
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._arrays import NDArray
from ferrule.tvm._functions import get_global_func

# A program calls this with a description of the call, and then the tensors. Saved programs hold the name.
CALLER = "tvm.call_packed"


class Slot(NamedTuple):
    """Stands for one of the tensors, among the arguments."""

    position: int


def describe(function: str, args: Sequence[object], filled: Sequence[int]) -> np.ndarray[Any, Any]:
    """The caller returns what the function leaves in copies of the tensors at the positions `filled`."""
    plain = [x.value if isinstance(x, scalars.IntImm | scalars.FloatImm) else x for x in args]
    if others := [x for x in plain if not isinstance(x, Slot | int | float | str | None)]:
        raise UnsupportedError(
            f"{function} cannot be given {others[0]!r}; Ferrule passes tensors and constants"
        )
    return np.frombuffer(json.dumps([function, plain, list(filled)]).encode(), np.uint8)


def _call(description: np.ndarray[Any, Any], *tensors: np.ndarray[Any, Any]) -> Any:
    function, args, filled = json.loads(description.tobytes())
    arrays = [np.array(x) if i in filled else x for i, x in enumerate(tensors)]
    callee = get_global_func(function)
    if callee is None or callee._python is None:
        raise UnsupportedError(f"{function} cannot fill its arguments, as it is not from tvm.register_func")
    callee(*(NDArray(arrays[x[0]]) if isinstance(x, list) else x for x in args))
    return arrays[filled[0]] if len(filled) == 1 else tuple(arrays[i] for i in filled)


ferrule.register_function(CALLER, _call, replace=True)
