"""What all nodes share. The node itself lives in the core, and never changes."""

import sys
from types import FrameType
from typing import Any, ClassVar

from ferrule import _core

# This package, and those whose decorators stand between its functions.
_NOT_CALLERS = ("ferrule", "functools", "contextlib")


def _callers_place() -> str:
    """The innermost line outside this package, which is where errors about the node will point."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_CALLERS:
        frame = frame.f_back
    return "" if frame is None else f"{frame.f_code.co_filename}, line {frame.f_lineno}"


class _Field:
    def __init__(self, name: str) -> None:
        self._name = name

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = self._name or name

    def __get__(self, node: "Node | None", owner: type) -> Any:
        return self if node is None else node._handle.field(self._name)

    def __set__(self, node: "Node", value: object) -> None:
        raise AttributeError("a node cannot be changed; make a new one")


def field(name: str = "") -> Any:
    """A read-only attribute for the core's field of the same name, or of this one."""
    return _Field(name)


class Node:
    """A node of the IR. `==` is identity, except on types."""

    _handle: _core.Node
    _kind: ClassVar[str]
    _classes: ClassVar[dict[str, type["Node"]]] = {}

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("ferrule.ir."):
            cls._kind = cls.__name__
            cls._classes[cls._kind] = cls

    def __init__(self, **fields: Any) -> None:
        self._handle = _core.make_node(self._kind, fields, _callers_place())

    @property
    def origin(self) -> str:
        """The file and place where it was written, if that is known."""
        return self._handle.origin()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self._handle.identity() == other._handle.identity()

    def __hash__(self) -> int:
        return self._handle.identity()

    def __repr__(self) -> str:
        return self._handle.show()

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_json, (_core.to_json(self),)


def _from_json(text: str) -> Any:
    return _core.from_json(text.encode())


def wrap(handle: _core.Node, kind: str) -> Node:
    node = object.__new__(Node._classes[kind])
    node._handle = handle
    return node
