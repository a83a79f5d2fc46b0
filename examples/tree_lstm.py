"""A child-sum TreeLSTM (Tai, Socher and Manning, 2015), compiled once for trees of any shape.

Run it to compare it with the same network in PyTorch.
"""

from dataclasses import dataclass

import numpy as np
import torch

import ferrule
from ferrule import ir, ops

INPUTS, HIDDEN = 300, 150


@dataclass
class Tree:
    x: torch.Tensor  # Of shape (1, INPUTS).
    children: list["Tree"]


class TreeLSTM(torch.nn.Module):
    """Gives the root's hidden state and memory."""

    def __init__(self) -> None:
        super().__init__()
        self.iou_x = torch.nn.Linear(INPUTS, 3 * HIDDEN)
        self.iou_h = torch.nn.Linear(HIDDEN, 3 * HIDDEN, bias=False)
        self.forget_x = torch.nn.Linear(INPUTS, HIDDEN)
        self.forget_h = torch.nn.Linear(HIDDEN, HIDDEN, bias=False)

    def forward(self, tree: Tree) -> tuple[torch.Tensor, torch.Tensor]:
        iou, kept = self.iou_x(tree.x), None
        if tree.children:
            h, c = map(torch.cat, zip(*map(self, tree.children), strict=True))
            iou = iou + self.iou_h(h.sum(0, keepdim=True))
            kept = (torch.sigmoid(self.forget_x(tree.x) + self.forget_h(h)) * c).sum(0, keepdim=True)
        i, o, u = iou.chunk(3, dim=1)
        c = torch.sigmoid(i) * torch.tanh(u)
        c = c if kept is None else c + kept
        return torch.sigmoid(o) * torch.tanh(c), c


def linear(layer: torch.nn.Linear, x: ir.Expr) -> ir.Expr:
    product = x @ ops.transpose(layer.weight.detach(), order=(1, 0))
    return product if layer.bias is None else product + layer.bias.detach()


def cell(iou: ir.Expr, kept: ir.Expr | float) -> ir.Expr:
    i, o, u = (ops.slice(iou, starts=(0, k * HIDDEN), sizes=(1, HIDDEN), steps=(1, 1)) for k in range(3))
    c = ops.sigmoid(i) * ops.tanh(u) + kept
    return ir.Tuple([ops.sigmoid(o) * ops.tanh(c), c])


def to_module(network: TreeLSTM) -> ir.Module:
    """The same network, over the prelude's trees. Its weights are constants, so they are packed once."""
    main, foldl, map_ = ir.Global("main"), ir.Global("foldl"), ir.Global("map")
    tree = ir.Var("tree", ir.DataType("Tree", [ir.TensorType((1, INPUTS), "float32")]))
    x, children, states, forget_x, sums, state = map(
        ir.Var, ("x", "children", "states", "forget_x", "sums", "state")
    )

    # Each state is a pair (h, c). The types of these variables are inferred.
    forget = ops.sigmoid(forget_x + linear(network.forget_h, state[0]))
    add_child = ir.Function([sums, state], (sums[0] + state[0], sums[1] + forget * state[1]))
    zeros = np.zeros((1, HIDDEN), np.float32)
    total = foldl(add_child, (zeros, zeros), states)
    inner = ir.Let(
        [(states, map_(main, children)), (forget_x, linear(network.forget_x, x))],
        cell(linear(network.iou_x, x) + linear(network.iou_h, total[0]), total[1]),
    )
    leaf = cell(linear(network.iou_x, x), 0.0)

    body = ir.Let(
        [(ir.ConstructorPattern("Rose", [x, children]), tree)],
        ir.Match(children, [(ir.ConstructorPattern("Nil"), leaf), (ir.WildcardPattern(), inner)]),
    )
    return ir.prelude() | ir.Module({"main": ir.Function([tree], body, result_names=("h", "c"))})


def to_value(tree: Tree) -> ferrule.Data:
    children = ferrule.Data("Nil")
    for child in reversed(tree.children):
        children = ferrule.Data("Cons", to_value(child), children)
    return ferrule.Data("Rose", tree.x.numpy(), children)


def random_tree(rng: np.random.Generator, nodes: int, most_children: int) -> Tree:
    made = [Tree(torch.from_numpy(rng.standard_normal((1, INPUTS), np.float32)), []) for _ in range(nodes)]
    for i in range(1, nodes):
        parents = [node for node in made[:i] if len(node.children) < most_children]
        parents[rng.integers(len(parents))].children.append(made[i])
    return made[0]


def main() -> None:
    torch.manual_seed(0)
    network, rng = TreeLSTM(), np.random.default_rng(0)
    model = ferrule.compile(to_module(network))
    print(model)
    for nodes, most_children in ((1, 0), (40, 1), (40, 2), (200, 8)):
        tree = random_tree(rng, nodes, most_children)
        h, _ = model(to_value(tree))
        error = np.abs(h - network(tree)[0].detach().numpy()).max()
        print(f"{nodes:3} nodes, up to {most_children} children each: within {error:.0e} of PyTorch")


if __name__ == "__main__":
    main()
