"""The handles that a TensorIR schedule gives out, and the record of the calls that were made on it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ferrule.tvm._base import Node
from ferrule.tvm._containers import Array, items_of


class BlockRV(Node):
    def __init__(self, function: str, name: str) -> None:
        self._function, self._name = function, name


class LoopRV(Node):
    def __init__(self, function: str) -> None:
        self._function = function


class Instruction(NamedTuple):
    kind: str
    inputs: tuple[object, ...]
    keywords: Mapping[str, object]
    outputs: list[object]


def _replaced(value: object, change: Callable[[object], object]) -> Any:
    return [_replaced(x, change) for x in value] if isinstance(value, list | tuple | Array) else change(value)


class Trace(Node):
    def __init__(self, insts: Iterable[Instruction] = ()) -> None:
        self.insts = list(insts)

    def _add(
        self, kind: str, args: tuple[object, ...], keywords: Mapping[str, object], result: object
    ) -> None:
        handles = [x for x in items_of(result) if isinstance(x, BlockRV | LoopRV)]
        self.insts.append(Instruction(kind, args, keywords, list(handles)))

    def apply_to_schedule(self, sch: object, remove_postproc: bool = False) -> None:
        """What was sampled is used again."""
        own: dict[int, object] = {}

        def in_new(value: object) -> object:
            return own.get(id(value), value)

        for kind, args, keywords, outputs in self.insts:
            given, named = _replaced([args, list(keywords.values())], in_new)
            result = getattr(sch, kind)(*given, **dict(zip(keywords, named, strict=True)))
            own |= zip(map(id, outputs), items_of(result), strict=False)

    def as_python(self, remove_postproc: bool = False) -> list[str]:
        names: dict[int, str] = {}

        def text(value: object) -> str:
            if isinstance(value, list | tuple | Array):
                return f"[{', '.join(map(text, value))}]"
            if isinstance(value, BlockRV | LoopRV):
                return names.setdefault(
                    id(value), f"{'b' if isinstance(value, BlockRV) else 'l'}{len(names)}"
                )
            return repr(value)

        lines = []
        for kind, args, keywords, outputs in self.insts:
            given = [*map(text, args), *(f"{name}={text(x)}" for name, x in keywords.items())]
            call = f"sch.{kind}({', '.join(given)})"
            lines.append(f"{', '.join(map(text, outputs))} = {call}" if outputs else call)
        return lines

    def __repr__(self) -> str:
        return "\n".join(self.as_python())

    def show(self, **_options: object) -> None:
        print(self)
