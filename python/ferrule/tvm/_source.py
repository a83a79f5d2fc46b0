"""TVMScript's functions, which are read from their source and never called."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable
from typing import Any

from ferrule._errors import Error, UnsupportedError


def surroundings() -> tuple[dict[str, Any], bool]:
    """The names that the calling decorator was written among, and whether that was in a class."""
    frame = sys._getframe(2)
    in_class = "__qualname__" in frame.f_locals
    outer = frame.f_back if in_class and frame.f_back else frame
    return outer.f_globals | dict(outer.f_locals), in_class


class Source:
    """A function that has not been read yet."""

    def __init__(self, function: Callable[..., object], names: dict[str, Any], private: bool) -> None:
        try:
            lines, self.first_line = inspect.getsourcelines(function)
        except OSError as error:
            raise UnsupportedError(
                f"the source of {function.__name__} cannot be read; put it in a file"
            ) from error
        self.tree: Any = ast.parse(textwrap.dedent("".join(lines))).body[0]
        self.file, self.names, self.private = function.__code__.co_filename, names, private

    def evaluate(self, node: ast.expr, names: dict[str, Any]) -> Any:
        return eval(compile(ast.fix_missing_locations(ast.Expression(node)), self.file, "eval"), names)

    def run(self, statements: list[ast.stmt], step: Callable[[ast.stmt], None]) -> None:
        """An error gets a note of the line."""
        for statement in statements:
            try:
                step(statement)
            except Error as error:
                if not getattr(error, "__notes__", None):
                    error.add_note(f"  at {self.file}, line {self.first_line + statement.lineno - 1}")
                raise
