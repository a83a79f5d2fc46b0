"""The backend that `torch.compile(model, backend="ferrule")` finds through the package's entry point."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

import ferrule
from ferrule._errors import InvalidValueError, UnsupportedError
from ferrule._torch.crossing import Crossing
from ferrule._torch.function import FunctionWriter, Input
from ferrule._torch.table import decompositions

_OPTIONS = "cache", "executor", "target", "threads", "winograd"


def _compile_aten(graph: torch.fx.GraphModule, _examples: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """The graph is functional, and takes the weights as inputs. Dynamo checks its guards."""
    returned = graph.graph.output_node().args[0]
    inputs = [Crossing(node.meta["val"]) for node in graph.graph.find_nodes(op="placeholder")]
    outputs = {i: Crossing(x.meta["val"]) for i, x in enumerate(returned) if isinstance(x, torch.fx.Node)}
    names = [f"input{i}" for i in range(len(inputs))]

    writer = FunctionWriter([Input(name, each.port()) for name, each in zip(names, inputs, strict=True)])
    results = writer.translate(graph, list(map(Crossing.entered, inputs, writer.inputs)))
    module = writer.finish([each.leaving(results[i]) for i, each in outputs.items()], [])
    model = ferrule.compile(module, **options)

    def run(*arguments: Any) -> list[Any]:
        arrays = model.run(dict(zip(names, map(Crossing.sent, inputs, arguments), strict=True)))
        computed = dict(zip(outputs, map(Crossing.received, outputs.values(), arrays), strict=True))
        return [computed.get(i, constant) for i, constant in enumerate(returned)]

    return make_boxed_func(run)


def _needs_gradient(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and bool(x.requires_grad)


def _refuse_gradients(*_: Any) -> NoReturn:
    raise UnsupportedError("the ferrule backend is for inference, and computes no gradients")


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Ties a result to the inputs that need gradients, so that asking for one fails, and gives no zeros."""

    @staticmethod
    def forward(_context: Any, result: torch.Tensor, *_inputs: torch.Tensor) -> torch.Tensor:
        return result.detach()

    backward = staticmethod(_refuse_gradients)


def backend(
    graph: torch.fx.GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: Any = None,
) -> Callable[..., Any]:
    """The options are those of `ferrule.compile`."""
    if mode is not None:
        raise InvalidValueError(f"the ferrule backend has no modes, and so no {mode!r}")
    if unknown := set(options or ()).difference(_OPTIONS):
        raise InvalidValueError(
            f"the ferrule backend has no option {min(unknown)!r}; it has {', '.join(_OPTIONS)}"
        )
    lower = aot_autograd(
        fw_compiler=functools.partial(_compile_aten, options=options or {}),
        bw_compiler=_refuse_gradients,
        decompositions=decompositions(),
    )
    with torch.no_grad():
        compiled = torch.no_grad()(lower(graph, examples))
    traced = torch.fx.node.map_arg(
        graph.graph.output_node().args[0], lambda node: node.meta.get("example_value")
    )
    differentiable = list(map(_needs_gradient, traced))

    def run(*arguments: Any) -> list[Any]:
        sources = list(filter(_needs_gradient, arguments))
        results = zip(compiled(*arguments), differentiable, strict=True)
        return [_NoGradient.apply(y, *sources) if is_tied else y for y, is_tied in results]

    return run if any(differentiable) else compiled
