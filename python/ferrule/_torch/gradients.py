"""Makes `backward` fail wherever it would have to pass through a compiled graph, so no gradient is lost."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ferrule._errors import UnsupportedError


def refuse_gradients(*_: Any) -> NoReturn:
    raise UnsupportedError("the ferrule backend is for inference, and computes no gradients")


class _Computed(torch.autograd.Function):  # type: ignore[misc]
    """Ties a result to the inputs that need gradients."""

    @staticmethod
    def forward(_context: Any, result: torch.Tensor, *inputs: torch.Tensor) -> torch.Tensor:
        # A write through a view would not reach the input's history. PyTorch refuses it if it sees the view.
        is_view = any(torch._C._is_alias_of(result, x) for x in inputs)
        return result if is_view else result.detach()

    backward = staticmethod(refuse_gradients)


class _Overwritten(torch.autograd.Function):  # type: ignore[misc]
    """Ties an input that the graph has changed to those that need gradients."""

    @staticmethod
    def forward(context: Any, changed: torch.Tensor, *_inputs: torch.Tensor) -> torch.Tensor:
        context.mark_dirty(changed)
        return changed

    backward = staticmethod(refuse_gradients)


def _needs_gradient(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and bool(x.requires_grad)


def _has_history(x: Any) -> bool:
    """A parameter has none, and can only be changed where no gradient is recorded."""
    return _needs_gradient(x) and not (x if x._base is None else x._base).is_leaf


def without_gradients(compiled: Callable[..., Any], graph: torch.fx.GraphModule) -> Callable[..., Any]:
    """`compiled` does the work of Dynamo's `graph`, whose examples show the tensors as it leaves them."""
    inputs, outputs = torch.fx.node.map_arg(
        (graph.graph.find_nodes(op="placeholder"), graph.graph.output_node().args[0]),
        lambda node: node.meta.get("example_value"),
    )
    with_history = [i for i, x in enumerate(inputs) if _has_history(x)]
    differentiable = list(map(_needs_gradient, outputs))
    modes = [node.args[0] for node in graph.graph.nodes if node.target is torch._C._set_grad_enabled]
    unrecorded = torch.no_grad()(compiled)

    def run(*arguments: Any) -> list[Any]:
        sources = list(filter(_needs_gradient, arguments))
        versions = [arguments[i]._version for i in with_history]
        results = unrecorded(*arguments)
        with torch.set_grad_enabled(torch.is_grad_enabled() or any(modes)):
            changed = [
                arguments[i]
                for i, old in zip(with_history, versions, strict=True)
                if arguments[i]._version != old
            ]
            for x in changed:
                _Overwritten.apply(x, *(source for source in sources if source is not x))
            tied = {id(x): x for x in arguments}
            for y, is_tied in zip(results, differentiable, strict=True):
                if is_tied and id(y) not in tied:
                    tied[id(y)] = _Computed.apply(y, *sources, *changed)
        if modes:
            torch.set_grad_enabled(modes[-1])
        return [tied.get(id(y), y) for y in results]

    return run if with_history or any(differentiable) or modes else unrecorded
