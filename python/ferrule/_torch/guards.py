"""The conditions on the inputs' sizes under which a program was traced, as checks before each run."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils._sympy.printers import PythonPrinter

from ferrule._errors import UnsupportedError
from ferrule._torch.function import FunctionWriter
from ferrule._torch.sizes import evaluate

# Tracing assumes that no size is 1, and PyTorch then lets the program run at 1 too. A remainder is no size.
_IS_NOT_ONE = re.compile(r"1 != [^<>=%]*|[^<>=%]* != 1")


def _ranges(program: torch.export.ExportedProgram) -> Iterator[str]:
    for formula, bounds in program.range_constraints.items():
        text = PythonPrinter().doprint(formula)
        if bounds.lower.is_Integer and bounds.lower > 2:
            yield f"{text} >= {bounds.lower}"
        if bounds.upper.is_Integer:
            yield f"{text} <= {bounds.upper}"


def _live(inputs: Mapping[str, Any]) -> Iterator[str]:
    sizes = [size for traced in inputs.values() for size in getattr(traced, "shape", [traced])]
    for environment in {size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)}:
        for guard in environment.guards:
            yield PythonPrinter().doprint(environment.replace(guard.expr))


def _saved(program: torch.export.ExportedProgram, inputs: Mapping[str, Any]) -> Iterator[str]:
    """A program from a file has them only as code, in which a size reads `L['pair'][0].size()[1]`."""
    known = {f"flat_args_{i}": traced for i, traced in enumerate(inputs.values())} | dict(inputs)

    def formula(match: re.Match[str]) -> str:
        found = known.get("_".join(re.findall(r"\w+", match[1])))
        if found is None:
            raise UnsupportedError(f"the program has a condition on {match[0]}, which is none of its inputs")
        size = found if match[2] is None else found.shape[int(match[2])]
        return f"({PythonPrinter().doprint(size.node.expr) if isinstance(size, torch.SymInt) else size})"

    for code in program._guards_code:
        yield re.sub(r"L((?:\[[^]]*\]|\.(?!size\()\w+)+)(?:\.size\(\)\[(\d+)\])?", formula, code)


def require_guards(
    writer: FunctionWriter, program: torch.export.ExportedProgram, inputs: Mapping[str, Any]
) -> None:
    """`inputs` has every leaf of the arguments as it was traced, by name."""
    for guard in dict.fromkeys([*_ranges(program), *_live(inputs), *_saved(program, inputs)]):
        if _IS_NOT_ONE.fullmatch(guard):
            continue
        try:
            condition = evaluate(guard, writer.symbols)
        except KeyError:
            continue  # It is about a size that depends on data, which the graph checks for itself.
        shown = re.sub(r"\w+", lambda word: str(writer.symbols.get(word[0], word[0])), guard)
        writer.builder.require(condition, f"the model was traced only for sizes where {shown}")
