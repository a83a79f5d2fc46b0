"""Graphs that are long, wide or oddly wired, and shape arithmetic."""

from itertools import pairwise

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import ferrule
from graphs import Graph, check, normal

X = np.float32([1, -2, 3, -4])


def test_a_long_chain():
    g, want = Graph(), X
    y = x = g.input(X)
    for _ in range(10_000):
        y, want = g.Abs(g.Add(y, x)), np.abs(want + X)
    assert_array_equal(ferrule.compile(g.model(y))(X), want)


@pytest.mark.parametrize("other", ["Neg", "Transpose"])
def test_a_ladder_of_diamonds(other):
    g, x = Graph(), np.arange(81, dtype=np.float32).reshape(3, 3, 3, 3) - 40
    y, want = g.input(x), x
    for step in range(100):
        order = [[1, 2, 3, 0], [1, 0, 2, 3]][step % 2]
        side, value = (
            (g.Neg(y), -want) if other == "Neg" else (g.Transpose(y, perm=order), want.transpose(order))
        )
        y, want = g.Max(g.Add(y, "x0"), side), np.maximum(want + x, value)
    assert_array_equal(ferrule.compile(g.model(y))(x), want)


def test_a_ladder_of_shape_arithmetic():
    g, want = Graph(), 4
    size = g.Shape(g.input(X, ["n"]))
    for _ in range(200):
        size, want = (
            g.Mod(g.Add(g.Mul(size, size), g.Div(size, [3])), [1009]),
            (want * want + want // 3) % 1009,
        )
    assert ferrule.compile(g.model(size))(X) == [want]


def test_wide_nodes(rng):
    g = Graph()
    parts = [g.input(rng.integers(-4, 5, 4).astype(np.float32)) for _ in range(1500)]
    joined, total = ferrule.compile(g.model(g.Concat(*parts, axis=0), g.Sum(*parts))).run(g.feeds)
    assert_array_equal(joined, np.concatenate(list(g.feeds.values())))
    assert_array_equal(total, sum(g.feeds.values()))


def test_nodes_in_any_order_with_any_names():
    names = ['a "b"', "a/b:0", "a_b_0", "two\nlines", "{0} %s */", "权重"]
    g = Graph()
    g.input(X, name=names[0])
    g.nodes = [onnx.helper.make_node("Add", [a, names[0]], [b]) for a, b in pairwise(names)][::-1]
    assert_array_equal(ferrule.compile(g.model(names[-1])).run(g.feeds), [X * len(names)])


def test_shape_arithmetic_stays_symbolic(rng):
    g = Graph()
    x = g.input(normal(rng, 2, 6, 10), ["batch", 6, "length"])
    length = g.Gather(g.Shape(x), 2)
    half = g.Cast(g.Floor(g.Mul(g.Cast(length, to=1), 0.5)), to=7)
    head = g.Slice(x, [0], g.Unsqueeze(half, [0]), [2])
    rows = g.Reshape(head, g.Concat(g.Shape(x, end=1), [3, -1], axis=0))
    padded = g.Pad(x, g.Concat([0, 0, 0, 0, 0], g.Unsqueeze(g.Mod(g.Neg(length), 7), [0]), axis=0))
    windows = g.Reshape(padded, [0, 0, -1, 7])
    mask = g.Trilu(g.ConstantOfShape(g.Expand(length, [2]), value=onnx.numpy_helper.from_array(X[:1])))
    check(
        g,
        rows,
        windows,
        mask,
        g.Range(length, 0, -3),
        feeds=[{"x0": normal(rng, b, 6, n)} for b, n in [(1, 2), (3, 7), (1, 45)]],
    )


def test_a_branch_on_known_shapes_and_a_sequence(rng):
    def branch(op):
        return onnx.helper.make_graph(
            [onnx.helper.make_node(op, ["x0"], [op])],
            op,
            [],
            [onnx.helper.make_tensor_value_info(op, 1, None)],
        )

    g = Graph()
    x = g.input(normal(rng, 4, 3), ["n", 3])
    y = g.If(g.Equal(g.Shape(x, start=1), [3]), then_branch=branch("Neg"), else_branch=branch("Abs"))
    columns = g.SplitToSequence(y, axis=1, keepdims=0)
    check(
        g, g.ConcatFromSequence(g.SequenceInsert(columns, g.SequenceAt(columns, -2), 0), axis=0, new_axis=1)
    )


@pytest.mark.parametrize(
    "equation", ["bhid,bhjd->bhij", "bhid,bhjd->b", "...ij,...kj", "bhij,bhkj->khbi", "bhii,bhjk->bijk"]
)
def test_einsum(rng, equation):
    g = Graph()
    y = g.Einsum(g.input(normal(rng, 2, 3, 5, 5)), g.input(normal(rng, 2, 3, 7, 5)), equation=equation)
    check(g, y, want=lambda a, b: [np.einsum(equation, a, b)])


@pytest.mark.parametrize("length", [1, 2, 13, 1000])
def test_top_k_and_cumsum(rng, length):
    g = Graph()
    x = g.input(rng.integers(0, 9, (3, length, 2)).astype(np.float32), [3, "n", 2])
    check(g, *g.TopK(x, [min(length, 7)], axis=1, outputs=2), g.CumSum(x, 1, reverse=1, exclusive=1))
