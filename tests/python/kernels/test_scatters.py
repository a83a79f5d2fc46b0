"""A scatter on a CPU computes its indices and updates as it goes, on several threads where none can meet."""

import numpy as np
import pytest

import ferrule
from graphs import Graph, check, generators_met, normal, whole_numbers

DTYPES = [np.float32, np.float64, np.int32]


def generators(model):
    return [name for name, _ in generators_met(model)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [16, 37, 200])
def test_messages_along_edges_are_never_stored(target, rng, width, dtype):
    g, shapes = Graph(), ((90, width), (90, width), (700, 1))
    totals, features, weights = (g.input(whole_numbers(rng, dtype, *shape)) for shape in shapes)
    sources, ends = (g.input(rng.integers(0, 90, 700)) for _ in range(2))
    y = g.ScatterND(
        totals, g.Unsqueeze(ends, [1]), g.Mul(g.Gather(features, sources), weights), reduction="add"
    )
    assert generators(g.model(y)) == ["scatter"]

    def want(totals, features, weights, sources, ends):
        totals = totals.copy()
        np.add.at(totals, ends, features[sources] * weights)
        return [totals]

    check(g, y, target=target, want=want, tolerance=0)


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_updates_along_an_axis_keep_their_order(rng, axis, reduction):
    g = Graph()
    x, updates = (g.input(whole_numbers(rng, np.float32, *shape)) for shape in ((9, 40, 37), (7, 33, 35)))
    y = g.ScatterElements(
        x, g.input(rng.integers(-9, 9, (7, 33, 35))), updates, axis=axis, reduction=reduction
    )
    assert generators(g.model(y)) == ["scatter"]
    check(g, y, target="cpu/tiny", tolerance=0)


@pytest.mark.parametrize(("culprit", "edge"), [("Gather", (90, 0)), ("ScatterND", (0, 90))])
def test_a_bad_index_names_its_own_operator(rng, culprit, edge):
    g = Graph()
    totals, features = (g.input(normal(rng, 90, 32)) for _ in range(2))
    sources, ends = (g.input(np.int64([1, place, 2])) for place in edge)
    model = g.model(g.ScatterND(totals, g.Unsqueeze(ends, [1]), g.Gather(features, sources), reduction="add"))
    assert generators(model) == ["scatter"]
    with pytest.raises(ferrule.Error, match=culprit):
        ferrule.compile(model).run(g.feeds)


def test_updates_that_read_the_tensor_see_its_old_elements(rng):
    g = Graph()
    x, order = g.Neg(g.input(normal(rng, 50, 32))), g.input(rng.permutation(50))
    check(g, g.ScatterND(x, np.arange(50)[:, None], g.Relu(g.Gather(x, order))), tolerance=0)
