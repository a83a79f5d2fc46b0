"""What PyTorch's symbols for sizes stand for."""

from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from ferrule._torch.sizes import Size, evaluate


def formula_of(size: Any) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def open_sizes(traced: Any) -> list[torch.SymInt]:
    """Those of a traced tensor, or a traced number itself."""
    return [size for size in getattr(traced, "shape", [traced]) if isinstance(size, torch.SymInt)]


class Symbols(dict[str, Size]):
    def value_of(self, formula: sympy.Basic) -> Any:
        """None if it has a symbol that is not known."""
        if any(symbol.name not in self for symbol in formula.free_symbols):
            return None
        return evaluate(PythonPrinter().doprint(formula), self)

    def size(self, traced: Any) -> Size | None:
        """For an `int` or a `SymInt`."""
        return traced if isinstance(traced, int) else self.value_of(formula_of(traced))

    def learn(self, traced: Any, size: Size) -> None:
        """Notes that a `SymInt` is `size`, which may settle one symbol."""
        if not isinstance(traced, torch.SymInt):
            return
        formula = formula_of(traced)
        unknown = [symbol for symbol in formula.free_symbols if symbol.name not in self]
        if len(unknown) != 1:
            return
        factor = formula.coeff(unknown[0])
        rest = self.value_of(formula - factor * unknown[0])
        if factor.is_Integer and factor != 0 and rest is not None:
            self[unknown[0].name] = (size - rest) // int(factor)
