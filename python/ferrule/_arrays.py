"""How Python's arrays and dtypes reach the core, which calls most of this."""

from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule._values import Object

_INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
# The numbers are those of DType in ferrule/dtype.h.
DTYPE_NUMBERS = {
    name: number
    for number, name in enumerate(("bool", *_INTEGERS, "float16", "bfloat16", "float32", "float64"), start=1)
}
# By number, for the core to know an array at a glance.
NUMPY_DTYPES = (None, *(None if name == "bfloat16" else np.dtype(name) for name in DTYPE_NUMBERS))
# In place of a dtype's number.
_DLPACK, _UNSUPPORTED = 0, -1


def named_dtype(name: str) -> np.dtype[Any]:
    """One of numpy's or of ml_dtypes', which is imported late because that takes half a second."""
    if name in np.sctypeDict:
        return np.dtype(name)
    import ml_dtypes

    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


@cache
def _number(dtype: np.dtype[Any]) -> int:
    return DTYPE_NUMBERS.get(dtype.name, _UNSUPPORTED) if dtype.isnative else _UNSUPPORTED


def dtype_number(value: Any) -> int:
    if isinstance(value, str) and value in DTYPE_NUMBERS:
        return DTYPE_NUMBERS[value]
    with suppress(TypeError, ValueError):
        if (number := _number(np.dtype(value))) != _UNSUPPORTED:
            return number
    raise InvalidTypeError(f"{value!r} is not a dtype that Ferrule supports")


def for_dlpack(value: Any, writes: bool) -> Any:
    """DLPack shows a PyTorch tensor's memory, and not that the tensor stands for its negation."""
    if hasattr(value, "resolve_neg") and value.is_neg():
        if writes:
            raise InvalidValueError("a lazily negated tensor cannot be written to; call its resolve_neg()")
        value = value.resolve_neg()
    return value.detach() if getattr(value, "requires_grad", False) else value


def as_array(value: Any, writes: bool) -> tuple[Any, int] | None:
    """Something with a buffer or DLPack, and the number of its dtype. None if `value` is no array."""
    if not isinstance(value, np.ndarray):
        if isinstance(value, type):
            return None
        if hasattr(value, "__dlpack__") and not isinstance(value, np.generic | Object):
            return for_dlpack(value, writes), _DLPACK
        if writes or not hasattr(value, "__array__"):
            return None
        value = np.asarray(value)
    if not value.dtype.isnative and not writes:
        value = value.astype(value.dtype.newbyteorder("="))
    return value, _number(value.dtype)


def narrow_dtype(convention: str, otherwise: np.dtype[Any] | None = None) -> np.dtype[Any] | None:
    """The type of 8 bits or fewer that a port's convention names, if it names one."""
    is_other = convention in ("", "optional") or convention.startswith(("strings ", "maps "))
    return otherwise if is_other else named_dtype(convention)


def as_bits(array: Any, narrow: np.dtype[Any], role: str) -> NDArray[np.uint8]:
    if not isinstance(array, np.ndarray | np.generic) or array.dtype != narrow:
        given = getattr(array, "dtype", type_name(array))
        raise InvalidTypeError(f"{role} must be a numpy array of {narrow}, not {given}")
    return np.asarray(array).view(np.uint8)


def from_numbers(value: Any, dtype: np.dtype[Any] | None, role: str) -> NDArray[Any]:
    """Numbers and nested lists take `dtype`, if they are of its kind and in its range.

    With no dtype they are bool, int64 or float32.
    """
    try:
        array = np.asarray(value)
        if dtype is None:
            dtype = np.dtype(np.float32) if array.dtype.kind == "f" else array.dtype
        kinds = "b" if dtype.kind == "b" else "biu" if dtype.kind in "iu" else "biuf"
        if array.size == 0 or array.dtype.kind in kinds:
            converted = np.asarray(value, dtype)
            # numpy checks the range of Python's integers, but wraps those of arrays in a list.
            if dtype.kind in "iu" and (wrapped := array[converted != array]).size:
                raise OverflowError(f"{wrapped[0]} is out of bounds")
            return converted
    except (ValueError, OverflowError) as error:
        raise InvalidValueError(f"{role} does not convert to {dtype or 'an array'}: {error}") from None
    wanted = dtype if _number(dtype) != _UNSUPPORTED else "numbers"
    raise InvalidTypeError(f"{role} must be an array of {wanted}, not this {type_name(value)}")
