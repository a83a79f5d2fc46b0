"""Translates an `ExportedProgram`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.export.graph_signature import InputKind, OutputKind

from ferrule import _core, ir
from ferrule._arguments import type_name
from ferrule._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ferrule._torch.export import export, to_core_aten
from ferrule._torch.function import FunctionWriter, Input, Shapes, require_known
from ferrule._torch.guards import require_guards
from ferrule._torch.model import Calling, TorchModel
from ferrule._torch.names import distinct, input_names, output_names
from ferrule._torch.tensors import to_array

_WEIGHTS = InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR
_MUTATIONS = OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION, OutputKind.USER_INPUT_MUTATION


class Imported(NamedTuple):
    module: ir.Module
    make_model: Callable[[_core.Executor], TorchModel]


def _parameters(program: torch.export.ExportedProgram) -> list[str]:
    """The names of the positional arguments."""
    count = program.call_spec.in_spec.children()[0].num_children
    names = program.module_call_graph[0].signature.forward_arg_names
    return list(names[:count]) if names else [f"input{i}" for i in range(count)]


def _chosen(results: dict[str, Any], names: Sequence[str]) -> list[Any]:
    if unknown := [name for name in names if name not in results]:
        raise InvalidValueError(
            f"the model has no output {unknown[0]!r}; its outputs are {', '.join(map(repr, results))}"
        )
    return [results[name] for name in names]


def _translate(
    source: torch.export.ExportedProgram, shapes: Shapes, outputs: Sequence[str], copies: bool
) -> Imported:
    parameters = _parameters(source)
    program = to_core_aten(source)
    signature, weights = program.graph_signature, {**program.state_dict, **program.constants}
    if copies:
        weights = {key: x.detach().clone() for key, x in weights.items() if isinstance(x, torch.Tensor)}
    for spec in (*signature.input_specs, *signature.output_specs):
        if spec.kind not in (InputKind.USER_INPUT, OutputKind.USER_OUTPUT, *_WEIGHTS, *_MUTATIONS):
            raise UnsupportedError(
                f"a program with a {spec.kind.name.lower()} ({spec.arg.name}) is not supported"
            )

    # An input is known by its placeholder, and a weight by its path. A mutation names either.
    keys = [spec.target or spec.arg.name for spec in signature.input_specs]
    placeholders = program.graph.find_nodes(op="placeholder")
    traced = {key: node.meta.get("val") for key, node in zip(keys, placeholders, strict=True)}
    users = [spec.arg.name for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT]
    mutated = [spec.target for spec in signature.output_specs if spec.kind in _MUTATIONS]
    state = [key for key in keys if key in mutated and key not in users]
    listed = distinct([*input_names(program.call_spec.in_spec, parameters), *state])
    names = dict(zip(users + state, listed, strict=True))
    inputs = {
        key: Input(name, traced[key], shapes.get(name))
        for key, name in names.items()
        if isinstance(traced[key], torch.Tensor | torch.SymInt)
    }
    require_known(shapes, [given.name for given in inputs.values()])

    writer = FunctionWriter(list(inputs.values()))
    require_guards(writer, source, list(inputs.values()))
    arguments = {key: traced[key] for key in users} | dict(zip(inputs, writer.inputs, strict=True))
    available = weights | arguments
    values = writer.translate(program.graph_module, [available[key] for key in keys])

    returned = [
        v for v, spec in zip(values, signature.output_specs, strict=True) if spec.kind not in _MUTATIONS
    ]
    updated = {spec.target: v for v, spec in zip(values, signature.output_specs, strict=True)}
    changed = [key for key in names if key in mutated]
    labels = distinct([*(names[key] for key in changed), *output_names(program.call_spec.out_spec)])
    pairs = [
        *zip(labels[len(changed) :], returned, strict=True),
        *((names[key], updated[key]) for key in changed),
    ]
    results = {name: value for name, value in pairs if value is not None and not isinstance(value, str)}
    if not results:
        raise InvalidValueError("the model returns no tensors")
    outputs = outputs or list(results)

    calling = Calling(
        parameters=[*parameters, *program.call_spec.in_spec.children()[1].context],
        constants={names[key]: traced[key] for key in users if key not in inputs},
        state={names[key]: to_array(weights[key]).copy() for key in state},
    )
    return Imported(
        writer.finish(_chosen(results, outputs), outputs), functools.partial(TorchModel, calling=calling)
    )


def import_model(
    source: Any, examples: Any, shapes: Shapes, outputs: Sequence[str], copies: bool
) -> Imported:
    """Unless it `copies` them, the result shares the source's weights."""
    if isinstance(source, torch.nn.Module):
        return _translate(export(source, examples, shapes), shapes, outputs, copies)
    if not isinstance(source, torch.export.ExportedProgram):
        raise InvalidTypeError(
            f"a PyTorch source must be an nn.Module or an ExportedProgram, not {type_name(source)}"
        )
    if examples is not None:
        raise InvalidValueError(
            "an exported program needs no example_inputs; use shapes= to fix its dimensions"
        )
    return _translate(source, shapes, outputs, copies)
