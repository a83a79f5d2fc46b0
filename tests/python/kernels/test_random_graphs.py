"""Seeded random graphs, checked against ONNX Runtime and the debug executor.

`./dev test -k random --graphs 5000` runs more of them.
"""

from graphs import TARGETS, check
from random_graphs import TOLERANCE, RandomGraph


def pytest_generate_tests(metafunc):
    first = metafunc.config.getoption("--first-graph")
    metafunc.parametrize("seed", range(first, first + metafunc.config.getoption("--graphs")))


def test_random_graph(seed):
    graph = RandomGraph(seed)
    target = TARGETS[seed % len(TARGETS)] + "/tiny" * (seed // len(TARGETS) % 2)
    check(graph.g, *graph.outputs, target=target, feeds=graph.other_feeds(), tolerance=TOLERANCE)
