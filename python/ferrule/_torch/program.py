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


class _Signature:
    """An input is known by its placeholder's name, and a weight by its path. A mutation names either."""

    def __init__(self, program: torch.export.ExportedProgram, parameters: Sequence[str]) -> None:
        inputs, self._outputs = program.graph_signature.input_specs, program.graph_signature.output_specs
        for spec in (*inputs, *self._outputs):
            if spec.kind not in (InputKind.USER_INPUT, OutputKind.USER_OUTPUT, *_WEIGHTS, *_MUTATIONS):
                kind = spec.kind.name.lower().replace("_", " ")
                raise UnsupportedError(f"a program with a {kind}, {spec.arg.name}, is not supported")
        placeholders = zip(inputs, program.graph.find_nodes(op="placeholder"), strict=True)
        self.traced = {spec.target or spec.arg.name: node.meta.get("val") for spec, node in placeholders}
        self.users = [spec.arg.name for spec in inputs if spec.kind == InputKind.USER_INPUT]
        mutated = {spec.target for spec in self._outputs if spec.kind in _MUTATIONS}
        self.state = [key for key in self.traced if key in mutated and key not in self.users]
        names = distinct([*input_names(program.call_spec.in_spec, parameters), *self.state])
        self.names = dict(zip(self.users + self.state, names, strict=True))
        self._output_names = output_names(program.call_spec.out_spec)

    def results(self, values: Sequence[Any]) -> dict[str, Any]:
        """What the model returns, and then what it changes, each under the name of its input."""
        pairs = list(zip(self._outputs, values, strict=True))
        new = {spec.target: value for spec, value in pairs if spec.kind in _MUTATIONS}
        changed = {name: new[key] for key, name in self.names.items() if key in new}
        names = distinct([*changed, *self._output_names])[len(changed) :]
        returned = zip(names, (value for spec, value in pairs if spec.kind not in _MUTATIONS), strict=True)
        return {name: value for name, value in returned if not isinstance(value, str | None)} | changed


def _chosen(results: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """The name of something nested stands for all its leaves."""
    if not results:
        raise InvalidValueError("the model returns no tensors")
    chosen: dict[str, Any] = {}
    for name in names or results:
        leaves = [name] if name in results else [leaf for leaf in results if leaf.startswith(f"{name}_")]
        if not leaves:
            raise InvalidValueError(
                f"the model has no output {name!r}; its outputs are {', '.join(map(repr, results))}"
            )
        chosen |= {leaf: results[leaf] for leaf in leaves}
    return chosen


def _translate(
    source: torch.export.ExportedProgram, shapes: Shapes, outputs: Sequence[str], copies: bool
) -> Imported:
    program, parameters = to_core_aten(source), _parameters(source)
    signature = _Signature(program, parameters)
    weights = {**program.state_dict, **program.constants}
    if copies:
        weights = {key: x.detach().clone() for key, x in weights.items() if isinstance(x, torch.Tensor)}
    inputs = {
        key: Input(name, signature.traced[key], shapes.get(name))
        for key, name in signature.names.items()
        if isinstance(signature.traced[key], torch.Tensor | torch.SymInt)
    }
    constants = {key: signature.traced[key] for key in signature.users if key not in inputs}
    require_known(shapes, [given.name for given in inputs.values()])

    writer = FunctionWriter(list(inputs.values()))
    require_guards(writer, source, {name: signature.traced[key] for key, name in signature.names.items()})
    arguments = weights | constants | dict(zip(inputs, writer.inputs, strict=True))
    values = writer.translate(program.graph_module, [arguments[key] for key in signature.traced])
    results = _chosen(signature.results(values), outputs)

    calling = Calling(
        parameters=[*parameters, *program.call_spec.in_spec.children()[1].context],
        constants={signature.names[key]: value for key, value in constants.items()},
        state={signature.names[key]: to_array(weights[key]).copy() for key in signature.state},
    )
    module = writer.finish(list(results.values()), list(results))
    return Imported(module, functools.partial(TorchModel, calling=calling))


def import_model(
    source: Any, examples: Any, shapes: Shapes, outputs: Sequence[str], copies: bool
) -> Imported:
    """Unless it `copies` them, the result shares the source's weights."""
    if isinstance(source, torch.nn.Module):
        return _translate(export(source, examples, shapes, outputs), shapes, outputs, copies)
    if not isinstance(source, torch.export.ExportedProgram):
        raise InvalidTypeError(
            f"a PyTorch source must be an nn.Module or an ExportedProgram, not {type_name(source)}"
        )
    if examples is not None:
        raise InvalidValueError(
            "an exported program needs no example_inputs; use shapes= to fix its dimensions"
        )
    return _translate(source, shapes, outputs, copies)
