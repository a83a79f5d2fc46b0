"""Reads a model's settings, which come from a stranger's file."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any, TypeVar

from ferrule._errors import FormatError, UnsupportedError

T = TypeVar("T")
LARGEST_SIZE = 2**24


class Settings:
    """Each getter checks its value. A default stands in for one that is absent or null."""

    def __init__(self, values: Any, source: str) -> None:
        if not isinstance(values, Mapping):
            raise FormatError(f"{source} should hold settings by name, and not {reprlib.repr(values)}")
        self.values, self.source = values, source

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def refuse(self, key: str, advice: str = "") -> UnsupportedError:
        value = reprlib.repr(self.values.get(key))
        return UnsupportedError(f"{self.source} has {key} = {value}, which Ferrule does not support{advice}")

    def _checked(self, key: str, default: Any, is_valid: bool, wanted: str) -> Any:
        if not self.has(key):
            if default is None:
                raise FormatError(f"{self.source} lacks the setting {key}")
            return default
        if not is_valid:
            raise FormatError(
                f"{key} in {self.source} must be {wanted}, not {reprlib.repr(self.values[key])}"
            )
        return self.values[key]

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        value: T = self._checked(key, default, isinstance(self.values.get(key), kind), f"a {kind.__name__}")
        return value

    def size(self, key: str, default: int | None = None, most: int = LARGEST_SIZE) -> int:
        value = self.values.get(key)
        return int(self._checked(key, default, type(value) is int and 0 < value <= most, f"from 1 to {most}"))

    def number(self, key: str, default: float | None = None) -> float:
        return float(self._checked(key, default, _is_positive(self.values.get(key)), "a positive number"))

    def numbers(self, key: str, count: int) -> list[float]:
        values = self.values.get(key)
        is_valid = isinstance(values, list) and len(values) == count and all(map(_is_positive, values))
        return list(self._checked(key, None, is_valid, f"{count} positive numbers"))

    def choice(self, key: str, choices: Mapping[str, T]) -> T:
        if (name := self.get(key, str)) not in choices:
            raise self.refuse(key, f"; it knows {', '.join(choices)}")
        return choices[name]

    def within(self, key: str) -> "Settings":
        return Settings(self.values.get(key) or {}, f"{key} in {self.source}")

    def over(self, defaults: Mapping[str, Any]) -> "Settings":
        return Settings({**defaults, **self.values}, self.source)


def _is_positive(value: object) -> bool:
    return type(value) in (int, float) and 0 < value < math.ldexp(1, 100)  # type: ignore[operator]
