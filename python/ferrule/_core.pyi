from collections.abc import Sequence
from typing import Any

_Port = tuple[str, str, tuple[int | str, ...]]

version: str

class Executor:
    def inputs(self) -> list[_Port]: ...
    def outputs(self) -> list[_Port]: ...
    def run(
        self, inputs: list[tuple[Any, int]], out: list[tuple[Any, int]], donated: Sequence[int], /
    ) -> list[Any]: ...
    def save(self, path: str, /) -> None: ...

def dtype_number(name: str, /) -> int: ...
def onnx_operators() -> list[str]: ...
def compile(
    source: str | bytes,
    target: str,
    executor: str,
    shapes: dict[str, list[int | str]],
    outputs: list[str],
    threads: int,
    cache: bool,
    winograd: bool,
    /,
) -> Executor: ...
def load(path: str, threads: int, verify: bool, /) -> Executor: ...
