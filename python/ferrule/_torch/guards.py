"""The conditions on the inputs' sizes under which a program was traced, as checks before each run."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils._sympy.printers import PythonPrinter

from ferrule._torch.function import FunctionWriter, Input
from ferrule._torch.sizes import evaluate

# Tracing takes every open size to be above 1, and PyTorch then lets the program run at 0 and 1 too.
_ABOVE_ONE = re.compile(r"[01] (!=|<) [^<>=]*|[^<>=]* (!=|>) [01]|2 <= [^<>=]*|[^<>=]* >= 2")


def _ranges(program: torch.export.ExportedProgram) -> Iterator[str]:
    for formula, bounds in program.range_constraints.items():
        text = PythonPrinter().doprint(formula)
        if bounds.lower.is_Integer and bounds.lower > 2:
            yield f"{text} >= {bounds.lower}"
        if bounds.upper.is_Integer:
            yield f"{text} <= {bounds.upper}"


def _live(inputs: Sequence[Input]) -> Iterator[str]:
    sizes = [size for given in inputs for size in getattr(given.traced, "shape", [given.traced])]
    for environment in {size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)}:
        for guard in environment.guards:
            yield PythonPrinter().doprint(environment.replace(guard.expr))


def _saved(program: torch.export.ExportedProgram, inputs: Sequence[Input]) -> Iterator[str]:
    """A program from a file has them only as code, in which a size reads `L['pair'][0].size()[1]`."""
    traced = {given.name: given.traced for given in inputs}

    def formula(match: re.Match[str]) -> str:
        keys = re.findall(r"\w+", match[1])
        # The keywords of a `**kwargs` are named without it.
        found: Any = traced.get("_".join(keys), traced.get("_".join(keys[1:])))
        if found is None:
            return "unknown"
        size = found if match[2] is None else found.shape[int(match[2])]
        return f"({PythonPrinter().doprint(size.node.expr) if isinstance(size, torch.SymInt) else size})"

    for code in program._guards_code:
        yield re.sub(r"L((?:\[[^]]*\]|\.(?!size\()\w+)+)(?:\.size\(\)\[(\d+)\])?", formula, code)


def require_guards(
    writer: FunctionWriter, program: torch.export.ExportedProgram, inputs: Sequence[Input]
) -> None:
    for guard in dict.fromkeys([*_ranges(program), *_live(inputs), *_saved(program, inputs)]):
        if _ABOVE_ONE.fullmatch(guard):
            continue
        try:
            condition = evaluate(guard, writer.symbols)
        except KeyError:
            continue  # It is about a size that depends on data, which the graph checks for itself.
        shown = re.sub(r"\w+", lambda word: str(writer.symbols.get(word[0], word[0])), guard)
        writer.builder.require(condition, f"the model was traced only for sizes where {shown}")
