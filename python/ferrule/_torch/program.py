"""Translates a module or an `ExportedProgram`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ferrule import _core, ir
from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule._torch.decisions import Decisions
from ferrule._torch.export import Exporter, to_core_aten
from ferrule._torch.function import FunctionWriter, Shapes
from ferrule._torch.guards import require_exported_sizes
from ferrule._torch.lowered import Lowered, parameters_of
from ferrule._torch.model import TorchModel
from ferrule._torch.sides import distinct_sides, write_sides
from ferrule._torch.traces import trace_every_side


class Imported(NamedTuple):
    module: ir.Module
    make_model: Callable[[_core.Executor], TorchModel]


def _finish(writer: FunctionWriter, lowered: Lowered, results: dict[str, Any]) -> Imported:
    calling = lowered.calling()._replace(conditions=tuple(writer.conditions.values()))
    module = writer.finish(list(results.values()), list(results))
    return Imported(module, functools.partial(TorchModel, calling=calling))


def import_model(
    source: Any, examples: Any, shapes: Shapes, outputs: Sequence[str], executor: str = "auto"
) -> Imported:
    """The result shares the source's weights, unless it is for an executor that would go on reading them."""
    copies = executor == "debug"
    if isinstance(source, torch.nn.Module):
        exporter = Exporter(source, examples, shapes, outputs)
        sides = distinct_sides(trace_every_side(exporter), exporter.parameters, outputs)
        if executor == "graph":  # It has no branches.
            sides = [side for side in sides if side.has_example]
        writer, results = write_sides(sides, exporter, shapes, copies)
        return _finish(writer, sides[0].lowered, results)
    if not isinstance(source, torch.export.ExportedProgram):
        raise InvalidTypeError(
            f"a PyTorch source must be an nn.Module or an ExportedProgram, not {type_name(source)}"
        )
    if examples is not None:
        raise InvalidValueError(
            "an exported program needs no example_inputs; use shapes= to fix its dimensions"
        )
    return import_program(source, shapes, outputs, copies)


def import_program(
    source: torch.export.ExportedProgram,
    shapes: Shapes,
    outputs: Sequence[str],
    copies: bool,
    fed: Sequence[str] = (),
) -> Imported:
    """The weights whose paths are in `fed` become the last inputs."""
    lowering = Decisions(named=frozenset())
    lowering.resume(source)
    with lowering.watching():
        lowered = Lowered(to_core_aten(source), parameters_of(source), outputs, fed)
    writer = FunctionWriter(lowered.inputs(shapes), copies)
    require_exported_sizes(writer, source, lowered, lowering, shapes)
    return _finish(writer, lowered, lowered.write(writer, shapes))
