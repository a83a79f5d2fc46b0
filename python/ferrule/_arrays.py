"""How Python's arrays and dtypes reach the core, which calls most of this."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError, InvalidValueError

# In the order of DType in ferrule/dtype.h.
DTYPES: tuple[np.dtype[Any] | None, ...] = (
    None,
    *map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2")),
    np.dtype(ml_dtypes.bfloat16),
    *map(np.dtype, ("f4", "f8")),
)
_NUMBERS = {dtype: number for number, dtype in enumerate(DTYPES) if dtype is not None}
# In place of a dtype's number.
_DLPACK, _UNSUPPORTED = 0, -1


def dtype_number(value: Any) -> int:
    try:
        return _NUMBERS[np.dtype(value)]
    except (KeyError, TypeError, ValueError):
        raise InvalidTypeError(f"{value!r} is not a dtype that Ferrule supports") from None


def as_array(value: Any, writes: bool) -> tuple[Any, int] | None:
    """Something with a buffer or DLPack, and the number of its dtype. None if `value` is no array."""
    if not isinstance(value, np.ndarray):
        if isinstance(value, type):
            return None
        if hasattr(value, "__dlpack__") and not isinstance(value, np.generic):
            return value.detach() if getattr(value, "requires_grad", False) else value, _DLPACK
        if writes or not hasattr(value, "__array__"):
            return None
        value = np.asarray(value)
    number = _NUMBERS.get(value.dtype)
    if number is not None:
        return value, number
    if not value.dtype.isnative and not writes:
        return as_array(value.astype(value.dtype.newbyteorder("=")), writes)
    return value, _UNSUPPORTED


def narrow_dtype(convention: str, otherwise: np.dtype[Any] | None = None) -> np.dtype[Any] | None:
    """The type of 8 bits or fewer that a port's convention names, if it names one."""
    return otherwise if convention in ("", "optional") else np.dtype(getattr(ml_dtypes, convention))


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
            return np.asarray(value, dtype)
    except (ValueError, OverflowError) as error:
        raise InvalidValueError(f"{role} does not convert to {dtype or 'an array'}: {error}") from None
    wanted = dtype if dtype in _NUMBERS else "numbers"
    raise InvalidTypeError(f"{role} must be an array of {wanted}, not this {type_name(value)}")
