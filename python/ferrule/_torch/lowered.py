"""An `ExportedProgram` that is ready to translate, with the names that the compiled model uses."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

from ferrule._errors import InvalidValueError, UnsupportedError
from ferrule._torch.function import FunctionWriter, Input, Shapes, require_known
from ferrule._torch.model import Calling
from ferrule._torch.names import distinct, input_names, output_names
from ferrule._torch.tensors import to_array

_WEIGHTS = InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR
_MUTATIONS = OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION, OutputKind.USER_INPUT_MUTATION


def parameters_of(program: torch.export.ExportedProgram) -> list[str]:
    """The names of the positional arguments."""
    count = program.call_spec.in_spec.children()[0].num_children
    names = program.module_call_graph[0].signature.forward_arg_names
    return list(names[:count]) if names else [f"input{i}" for i in range(count)]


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


class Lowered:
    """A program in Core ATen.

    An input is known by its placeholder's name, and a weight by its path. A mutation names either. The
    weights in `fed` become the last inputs.
    """

    def __init__(
        self,
        program: torch.export.ExportedProgram,
        parameters: Sequence[str],
        outputs: Sequence[str],
        fed: Sequence[str] = (),
    ) -> None:
        self.program, self._parameters, self._wanted = program, parameters, outputs
        inputs, self._outputs = program.graph_signature.input_specs, program.graph_signature.output_specs
        for spec in (*inputs, *self._outputs):
            if spec.kind not in (InputKind.USER_INPUT, OutputKind.USER_OUTPUT, *_WEIGHTS, *_MUTATIONS):
                kind = spec.kind.name.lower().replace("_", " ")
                raise UnsupportedError(f"a program with a {kind}, {spec.arg.name}, is not supported")
        placeholders = zip(inputs, program.graph.find_nodes(op="placeholder"), strict=True)
        self._traced = {spec.target or spec.arg.name: node.meta.get("val") for spec, node in placeholders}
        self._weights = {**program.state_dict, **program.constants}
        users = [spec.arg.name for spec in inputs if spec.kind == InputKind.USER_INPUT]
        mutated = {spec.target for spec in self._outputs if spec.kind in _MUTATIONS}
        self._state = [key for key in self._traced if key in mutated and key not in users]
        names = distinct([*input_names(program.call_spec.in_spec, parameters), *self._state, *fed])
        self._names = dict(zip([*users, *self._state, *fed], names, strict=True))
        self.leaves = {name: self._traced[key] for key, name in self._names.items()}
        """Every leaf of the arguments, and the state, as it was traced."""

    def inputs(self, shapes: Shapes) -> list[Input]:
        found = {name: x for name, x in self.leaves.items() if isinstance(x, torch.Tensor | torch.SymInt)}
        require_known(shapes, found)
        return [Input(name, traced, shapes.get(name)) for name, traced in found.items()]

    def traced_results(self) -> dict[str, Any]:
        return self._results(
            torch.fx.node.map_arg(self.program.graph.output_node().args[0], lambda node: node.meta.get("val"))
        )

    def write(self, writer: FunctionWriter, shapes: Shapes) -> dict[str, Any]:
        """Adds its calls to a function that has its inputs, and returns the results."""
        inputs = self.inputs(shapes)
        symbols = writer.symbols_of(inputs)
        given = self.leaves | {each.name: writer.argument(each, symbols) for each in inputs}
        arguments = self._weights | {key: given[name] for key, name in self._names.items()}
        graph = self.program.graph_module
        return self._results(writer.translate(graph, symbols, [arguments[key] for key in self._traced]))

    def calling(self) -> Calling:
        tensors = {each.name for each in self.inputs({})}
        return Calling(
            parameters=[*self._parameters, *self.program.call_spec.in_spec.children()[1].context],
            constants={name: value for name, value in self.leaves.items() if name not in tensors},
            state={self._names[key]: to_array(self._weights[key]).copy() for key in self._state},
        )

    def _results(self, values: Sequence[Any]) -> dict[str, Any]:
        """What the model returns, and then what it changes, each under the name of its input."""
        pairs = list(zip(self._outputs, values, strict=True))
        new = {spec.target: value for spec, value in pairs if spec.kind in _MUTATIONS}
        changed = {name: new[key] for key, name in self._names.items() if key in new}
        names = distinct([*changed, *output_names(self.program.call_spec.out_spec)])[len(changed) :]
        returned = zip(names, (value for spec, value in pairs if spec.kind not in _MUTATIONS), strict=True)
        kept = {name: value for name, value in returned if not isinstance(value, str | None)}
        return _chosen(kept | changed, self._wanted)
