"""What a converter sees of the call that it translates."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from ferrule import _core
from ferrule._errors import UnsupportedError
from ferrule._torch.reading import read_size
from ferrule._torch.sizes import Size
from ferrule._torch.symbols import Symbols
from ferrule._torch.value import Operand, Value, positions, scalar

Converter: TypeAlias = Callable[..., Any]
# A key lists overloads, with spaces between them. A name without one is the default overload.
Converters: TypeAlias = dict[str, Converter]


@dataclass(frozen=True)
class Node:
    """A converter takes this, and then every argument in the operator's schema, by position.

    It returns a `Value` or a number, or a list of them, with None for those that are not wanted. Each is cast
    to the dtype that PyTorch gave it. Where that is a scalar, a vector of one element will do.
    """

    builder: _core.Builder
    source: torch.fx.Node
    symbols: Symbols
    values: Mapping[torch.fx.Node, Any]

    @property
    def traced(self) -> Any:
        """The result as PyTorch traced it: a tensor with no data, a number, or several."""
        return self.source.meta.get("val")

    @property
    def dtype(self) -> torch.dtype:
        """Of the first result, or of its parts if it is complex."""
        return (self.traced[0] if isinstance(self.traced, list | tuple) else self.traced).dtype.to_real()

    def wants(self, result: int) -> bool:
        return any(user.args[1] == result and user.users for user in self.source.users)

    def for_inference(self, *results: Value) -> list[Value | None]:
        """The operator's other results serve training, and nothing may use them."""
        others = range(len(results), len(self.traced))
        if any(map(self.wants, others)):
            raise UnsupportedError("the results that serve training are not supported")
        return [*results, *(None for _ in others)]

    def scalar(self, number: Operand, dtype: torch.dtype | None = None) -> Value:
        return scalar(self.builder, number, dtype or self.dtype)

    def full(self, shape: Iterable[Size], number: Operand, dtype: torch.dtype | None = None) -> Value:
        return self.scalar(number, dtype).broadcast(shape)

    def positions(self, count: Size) -> Value:
        return positions(self.builder, count)

    def require(self, condition: Any, message: str) -> None:
        """Checks a condition on sizes or a bool tensor, at run time if it must."""
        if isinstance(condition, Value):
            condition = read_size(condition.reduce("min", range(condition.rank))) > 0
        self.builder.require(condition, message)
