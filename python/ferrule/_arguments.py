"""Checks of the arguments that users pass, so that a mistake gets a message in their own terms."""

import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any

from ferrule._errors import InvalidTypeError, InvalidValueError


def type_name(value: object) -> str:
    return type(value).__name__


def as_path(value: object, role: str) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise InvalidTypeError(f"{role} must be a path, not {type_name(value)}")
    path = os.fsdecode(value)
    if "\0" in path:
        raise InvalidValueError(f"{role} {path!r} has a null character")
    return path


def as_text(value: object, role: str) -> str:
    if not isinstance(value, str):
        raise InvalidTypeError(f"{role} must be a string, not {type_name(value)}")
    return value.encode(errors="backslashreplace").decode()


def as_integer(value: Any, role: str, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise InvalidTypeError(f"{role} must be an integer, not {type_name(value)}")
    number = operator.index(value)
    if not least <= number < 2**63:
        raise InvalidValueError(f"{role} cannot be {number}")
    return number


def as_list(values: Any) -> list[Any]:
    """For arguments that take one thing or several."""
    return list(values) if isinstance(values, tuple | list) else [values]


def as_threads(value: object) -> int:
    return 0 if value is None else as_integer(value, "threads", least=1)


def as_names(value: object, role: str) -> list[str]:
    """One name, or several."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        value = [value]
    return [as_text(name, f"a name in {role}") for name in value]


def as_texts_by_key(value: object, role: str) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise InvalidTypeError(f"{role} must be a dict of strings, not a {type_name(value)}")
    return {
        as_text(key, f"a key of {role}"): as_text(text, f"{role}[{key!r}]") for key, text in value.items()
    }


def as_shapes(value: object) -> dict[str, list[int | str]]:
    if not isinstance(value, Mapping):
        raise InvalidTypeError(f"shapes must map input names to shapes, not be a {type_name(value)}")

    def dimension(size: object, name: str) -> int | str:
        role = f"a dimension in the shape of {name!r}"
        if size is None or isinstance(size, str):
            return as_text(size or "", role)
        return as_integer(size, role, least=0)

    for name, shape in value.items():
        if isinstance(shape, str) or not isinstance(shape, Iterable):
            raise InvalidTypeError(f"the shape of {name!r} must be a tuple, not {type_name(shape)}")
    return {
        as_text(name, "a key of shapes"): [dimension(size, name) for size in shape]
        for name, shape in value.items()
    }
