"""Runs an exported program in PyTorch itself, for `ferrule check` to compare with."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

import ferrule
from ferrule._torch.tensors import to_array, to_tensor


class Reference:
    def __init__(self, program: torch.export.ExportedProgram, arrays: Sequence[Any]) -> None:
        """`arrays` start with one for each input that is not compiled in. They go where it was traced."""
        self._program = program = program.run_decompositions({})  # Then no node changes another's result.
        weights, given = {**program.state_dict, **program.constants}, iter(arrays)
        self._arguments = []
        placeholders = program.graph.find_nodes(op="placeholder")
        for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True):
            traced = node.meta.get("val")
            if spec.kind != InputKind.USER_INPUT:
                self._arguments.append(weights[spec.target].detach())
            elif isinstance(traced, torch.Tensor):
                self._arguments.append(to_tensor(next(given)).to("cpu" if traced.is_meta else traced.device))
            else:
                self._arguments.append(int(next(given)) if isinstance(traced, torch.SymInt) else traced)

    @property
    def graph(self) -> torch.fx.Graph:
        return self._program.graph

    def outputs(self) -> tuple[Any, ...]:
        """What the model returns, without the state that it changes."""
        pairs = zip(
            self._program.graph_signature.output_specs,
            self._run(self._program.graph_module),
            strict=True,
        )
        returned = [value for spec, value in pairs if spec.kind == OutputKind.USER_OUTPUT]
        return tuple(
            to_array(torch.as_tensor(value)) for value in returned if not isinstance(value, str | None)
        )

    def every_node(self) -> tuple[list[tuple[str, str]], list[Any], list[Any]]:
        """The name and operator of each node that gives a tensor, Ferrule's results, and PyTorch's."""
        graph, copies = torch.fx.Graph(), {}  # type: ignore[var-annotated]
        graph.graph_copy(self._program.graph, copies)
        nodes = [n for n in copies if n.op == "call_function" and isinstance(n.meta.get("val"), torch.Tensor)]
        graph.output(tuple(copies[node] for node in nodes))
        exposed = torch.fx.GraphModule(self._program.graph_module, graph)
        model = ferrule.compile(exposed, example_inputs=tuple(self._arguments), cache=False)
        tensors = [argument for argument in self._arguments if isinstance(argument, torch.Tensor)]
        ours = model.run({port.name: x for port, x in zip(model.inputs, tensors, strict=True)})
        return [(n.name, str(n.target)) for n in nodes], ours, list(map(to_array, self._run(exposed)))

    def _run(self, module: torch.fx.GraphModule) -> Any:
        """By default cuDNN rounds f32 operands to TF32, and would be no reference."""
        with torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, allow_tf32=False):
            return module(*self._arguments)
