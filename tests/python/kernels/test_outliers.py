"""A NaN, an infinity or an outlier moves only the results whose window holds it, whatever the algorithm."""

import numpy as np
import pytest

import ferrule
from graphs import Graph, assert_close, generators_met, normal, run_peer

OUTLIERS = [-9999, 1e6, -3.4e38, np.inf, np.nan]
CPUS = ["cpu", "cpu/tiles=x86-64-v4", "cpu/tiles=aarch64"]


def assert_stays_local(model, x, places, target="cpu"):
    """The reference tells which results a place reaches: those that a NaN there spoils."""
    compiled, (clean,) = ferrule.compile(model, target=target, cache=False), run_peer(model, {"x0": x})
    for place in places:
        spoilt = x.copy()
        spoilt[place] = np.nan
        reached = np.isnan(run_peer(model, {"x0": spoilt})[0])
        assert 0 < reached.mean() < 1
        np.testing.assert_array_equal(np.isnan(compiled(spoilt)), reached)
        for outlier in OUTLIERS:
            spoilt[place] = outlier
            assert_close([compiled(spoilt)[~reached]], [clean[~reached]], 5e-5)
        spoilt[place] = 1e6
        assert_close([compiled(spoilt)[reached]], [run_peer(model, {"x0": spoilt})[0][reached]])


def winograd_generators(model, target):
    return {name for name, _ in generators_met(model, target) if name.startswith("winograd")}


@pytest.mark.parametrize("target", CPUS)
@pytest.mark.parametrize(
    ("shape", "window", "generator"),
    [
        ((1, 64, 41, 38), (3, 3), "winograd_by_blocks"),
        ((2, 131, 15, 18), (3, 3), "winograd_output"),
        ((1, 48, 37, 34), (5, 5), "winograd_by_blocks"),
        ((1, 130, 13, 61), (1, 7), "winograd_by_blocks"),
    ],
)
def test_winograd(rng, target, shape, window, generator):
    g, x = Graph(), normal(rng, *shape)
    weights = normal(rng, shape[1] + 3, shape[1], *window) / 24
    model = g.model(g.Conv(g.input(x), weights, normal(rng, len(weights)), auto_pad="SAME_UPPER"))
    assert generator in winograd_generators(model, target)
    assert_stays_local(model, x, [np.s_[0, 5, 0, 0], np.s_[0, :, 7, 9], np.s_[-1, -1, -1, -1]], target)


def test_a_causal_convolution_does_not_see_the_future(rng):
    g, x = Graph(), normal(rng, 1, 128, 203)
    y = g.input(x, ["n", 128, "t"])
    for _ in range(2):
        y = g.Conv(y, normal(rng, 128, 128, 5) / 25, pads=[4, 0])
    assert winograd_generators(g.model(y), "cpu")
    assert_stays_local(g.model(y), x, [np.s_[..., step:] for step in range(100, 104)])


def test_an_outlier_that_the_network_makes(rng):
    g, x = Graph(), rng.uniform(1, 2, (1, 64, 30, 30)).astype(np.float32)
    x[0, 3, 11, 12], x[0, 7, 20, 5] = 0, 1e-9
    model = g.model(g.Conv(g.Reciprocal(g.input(x)), normal(rng, 64, 64, 3, 3) / 24))
    assert winograd_generators(model, "cpu")
    assert_close(ferrule.compile(model).run(g.feeds), run_peer(model, g.feeds), 5e-5)


def test_products_that_overflow_only_in_winograds_terms(rng):
    g, x = Graph(), np.full((1, 64, 30, 30), 2e38, np.float32)
    model = g.model(g.Conv(g.input(x), np.abs(normal(rng, 64, 64, 3, 3)) / 1000))
    assert winograd_generators(model, "cpu")
    assert_close(ferrule.compile(model).run(g.feeds), run_peer(model, g.feeds))


@pytest.mark.parametrize(
    ("window", "attributes"),
    [
        ((3, 3), {"strides": [2, 2]}),
        ((4, 5), {"strides": [3, 2], "pads": [1, 2, 0, 1]}),
        ((2, 3), {"dilations": [3, 2]}),
        ((3, 2), {"strides": [2, 4], "dilations": [2, 3], "group": 2}),
    ],
)
def test_transposed_convolution(rng, window, attributes):
    g, x = Graph(), normal(rng, 1, 6, 9, 8)
    model = g.model(g.ConvTranspose(g.input(x), normal(rng, 6, 5, *window), **attributes))
    assert_stays_local(model, x, [np.s_[0, 1, 4, 3], np.s_[0, 5, 0, 7]])


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("AveragePool", [], {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}),
        ("Resize", ["", np.float32([1, 1, 2, 2])], {"mode": "linear"}),
        ("Resize", ["", np.float32([1, 1, 0.5, 1.5])], {"mode": "cubic"}),
        ("Resize", ["", np.float32([1, 1, 0.4, 0.3])], {"mode": "linear", "antialias": 1}),
        ("LRN", [], {"size": 3}),
    ],
)
def test_other_windows(rng, op, operands, attributes):
    g, x = Graph(), normal(rng, 1, 7, 20, 20)
    model = g.model(getattr(g, op)(g.input(x), *operands, **attributes))
    assert_stays_local(model, x, [np.s_[0, 6, 9, 12]])
