"""The text form and JSON."""

import functools
from typing import Any

from ferrule import _core
from ferrule._arguments import as_text, type_name
from ferrule._errors import InvalidTypeError
from ferrule.ir._module import Module
from ferrule.ir._node import Node
from ferrule.ir._scalar import Scalar


def _as_bytes(text: object) -> bytes:
    if isinstance(text, str):
        return text.encode(errors="backslashreplace")
    if isinstance(text, bytes | bytearray):
        return bytes(text)
    raise InvalidTypeError(f"the text must be a string, not {type_name(text)}")


def to_text(node: Node | Scalar, *, weights: bool = True) -> str:
    """Text that parses back as an equal node, unless large constants are left out with `weights=False`."""
    return _core.to_text(node, bool(weights))


def parse(text: str | bytes, file: str = "") -> Any:
    """The module, or whatever else `to_text` wrote. An error gives `file`, the line and the column."""
    return _core.parse(_as_bytes(text), as_text(file, "file"))


def to_json(content: Any) -> str:
    """Saves nodes, scalar expressions, numbers and strings, or lists and dicts of them, keeping sharing."""
    return _core.to_json(content)


def from_json(text: str | bytes) -> Any:
    return _core.from_json(_as_bytes(text))


@functools.cache
def prelude() -> Module:
    """Lists, options, trees and arrays, with their functions: what `use prelude` adds in the text form."""
    module: Module = parse(_core.prelude_text, "the prelude")
    return module
