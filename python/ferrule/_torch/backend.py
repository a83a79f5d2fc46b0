"""The backend that `torch.compile(model, backend="ferrule")` finds through the package's entry point."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._subclasses.fake_tensor import unset_fake_temporarily

import ferrule
from ferrule import ir
from ferrule._errors import InvalidValueError
from ferrule._torch import require_known_version
from ferrule._torch.crossing import Crossing
from ferrule._torch.function import FunctionWriter, Input
from ferrule._torch.gradients import refuse_gradients, without_gradients
from ferrule._torch.resident import ResidentWeights
from ferrule._torch.table import composites_kept_whole, decompositions
from ferrule._torch.views import split_off_views
from ferrule._torch.weights import PackedWeights

_OPTIONS = "cache", "executor", "target", "threads", "winograd"


def _weights(inputs: Sequence[torch.fx.Node]) -> list[int]:
    """The positions of the parameters and buffers of fixed size that the graph does not write."""
    facts = torch._guards.TracingContext.get().fw_metadata
    assert facts is not None

    def is_weight(traced: Any) -> bool:
        is_real = isinstance(traced, torch.Tensor) and not traced.is_complex()
        return is_real and all(isinstance(size, int) and size > 0 for size in traced.shape)

    unwritten = set(facts.static_input_indices).difference(facts.mutated_inp_runtime_indices)
    return [i for i, node in enumerate(inputs) if i in unwritten and is_weight(node.meta["val"])]


def _compile_aten(graph: torch.fx.GraphModule, _examples: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """The graph is functional, and takes the weights as inputs. Dynamo checks its guards."""
    computing, viewing = split_off_views(graph)
    returned = computing.graph.output_node().args[0]
    placeholders = computing.graph.find_nodes(op="placeholder")
    inputs = [Crossing(node.meta["val"]) for node in placeholders]
    outputs = [Crossing(node.meta["val"]) for node in returned]
    names = [f"input{i}" for i in range(len(inputs))]

    ports = [Input(name, each.port()) for name, each in zip(names, inputs, strict=True)]
    writer = FunctionWriter(ports)
    symbols = writer.symbols_of(ports)
    arguments = [
        each.entered(writer.argument(port, symbols)) for each, port in zip(inputs, ports, strict=True)
    ]
    with unset_fake_temporarily():  # The graph's literals are real tensors.
        results = writer.translate(computing, symbols, arguments)
    main = writer.finish(list(map(Crossing.leaving, outputs, results)), [])["main"]
    model: PackedWeights | ResidentWeights
    if any(each.is_cuda for each in inputs + outputs):
        compiled = ferrule.compile(ir.Module({"main": main}), **{"target": "cuda", **options})
        model = ResidentWeights(compiled, inputs, _weights(placeholders))
    else:
        model = PackedWeights(
            main, placeholders, _weights(placeholders), functools.partial(ferrule.compile, **options)
        )

    def run(*arguments: Any) -> Any:
        return viewing.forward(*arguments, *map(Crossing.received, outputs, model.run(arguments)))

    return make_boxed_func(run)


def backend(
    graph: torch.fx.GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: Any = None,
) -> Callable[..., Any]:
    """The options are those of `ferrule.compile`."""
    require_known_version()
    if mode is not None:
        raise InvalidValueError(f"the ferrule backend has no modes, and so no {mode!r}")
    if unknown := set(options or ()).difference(_OPTIONS):
        raise InvalidValueError(
            f"the ferrule backend has no option {min(unknown)!r}; it has {', '.join(_OPTIONS)}"
        )
    lower = aot_autograd(
        fw_compiler=functools.partial(_compile_aten, options=options or {}),
        bw_compiler=refuse_gradients,
        decompositions=decompositions(),
    )
    with torch.no_grad(), composites_kept_whole():
        return without_gradients(lower(graph, examples), graph)
