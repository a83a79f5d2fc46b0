"""Which of a graph's tensors share memory in PyTorch. Those that Ferrule returns never do."""

import operator
from collections import Counter

import torch
from torch import fx

_aten = torch.ops.aten
# These may show one element in several places.
_REPEATING = _aten.as_strided.default, _aten.expand.default, _aten.unfold.default


def _is_view(node: fx.Node) -> bool:
    """A split gives a list of views."""
    source = node.args[0] if node.target is operator.getitem else node
    return bool(getattr(source.target, "is_view", False))


def viewed_chain(node: fx.Node) -> list[fx.Node]:
    """The node, what it is a view of, and so on to the one that owns the memory."""
    chain = [node]
    while _is_view(chain[-1]):
        chain.append(chain[-1].args[0])
    return chain


def _views_to_keep(results: list[fx.Node]) -> set[fx.Node]:
    """Those on the way to a result that shares memory with an input, with another result or within itself."""
    chains = [viewed_chain(node) for node in dict.fromkeys(results)]
    users = Counter(chain[-1] for chain in chains)
    kept = set()
    for *views, owner in chains:
        if owner.op == "placeholder" or users[owner] > 1 or any(view.target in _REPEATING for view in views):
            kept.update(views)
    return kept


def split_off_views(module: fx.GraphModule) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Returns a graph that computes, and one that only takes views, for PyTorch to run.

    The second takes the arguments and then the results of the first, and returns what `module` does.
    """
    output, placeholders = module.graph.output_node(), module.graph.find_nodes(op="placeholder")
    kept = _views_to_keep(output.all_input_nodes)
    last = [*(node for node in module.graph.nodes if node in kept), output]
    used = dict.fromkeys(operand for node in last for operand in node.all_input_nodes)
    computed = [node for node in used if node not in kept and node.op != "placeholder"]

    viewing = fx.Graph()
    copies = {node: viewing.placeholder(node.name) for node in (*placeholders, *computed)}
    for node in last:
        copies[node] = viewing.node_copy(node, copies.__getitem__)

    computing, copies = fx.Graph(), {}
    computing.graph_copy(module.graph, copies)
    computing.output([copies[node] for node in computed])
    return fx.GraphModule(module, computing), fx.GraphModule(torch.nn.Module(), viewing)
