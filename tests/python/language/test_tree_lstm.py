"""The example, against PyTorch."""

import numpy as np
import torch

import tree_lstm
from graphs import assert_close


def test_one_compile_serves_trees_of_any_shape(build):
    torch.manual_seed(1)
    network, rng = tree_lstm.TreeLSTM(), np.random.default_rng(1)
    model = build(tree_lstm.to_module(network))
    assert [port.name for port in model.outputs] == ["h", "c"]
    for nodes, most_children in ((1, 0), (2, 1), (60, 1), (31, 2), (25, 24), (90, 5)):
        tree = tree_lstm.random_tree(rng, nodes, most_children)
        assert_close(model(tree_lstm.to_value(tree)), [t.detach().numpy() for t in network(tree)])


def test_the_example_runs(capsys):
    tree_lstm.main()
    errors = [float(line.split("within ")[1].split()[0]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert len(errors) == 4
    assert max(errors) < 1e-5
