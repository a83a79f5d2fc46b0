"""Kernels that choose the order of their reads: transposes, outer reductions, fed weights and so on."""

import numpy as np
import pytest
import torch

from graphs import Graph, check, generators_met, launched_kernels, normal


@pytest.mark.parametrize("shape", [(4, 65536), (512, 512), (17, 16001), (300, 129, 7), (41, 33, 3, 65)])
def test_a_transpose_in_whole_and_overlapping_tiles(target, rng, shape):
    g, order = Graph(), [*range(len(shape))]
    order[-1], order[len(shape) > 2] = int(len(shape) > 2), len(shape) - 1
    y = g.Transpose(g.input(normal(rng, *shape)), perm=order)
    assert generators_met(g.model(y)) == [("transposing", "f32")]
    check(g, y, target=target, tolerance=0)


def test_a_transpose_with_padding_and_a_bias(target, rng):
    g = Graph()
    x = g.Pad(g.input(normal(rng, 2, 19, 13001), ["n", 19, 13001]), [0, 2, 1, 0, 1, 3])
    y = g.Relu(g.Add(g.Transpose(x, perm=[0, 2, 1]), normal(rng, 22)))
    assert ("transposing", "f32") in generators_met(g.model(y))
    check(g, y, target=target, feeds=[{"x0": normal(rng, 3, 19, 13001)}])


@pytest.mark.parametrize("last", [0, 1])
def test_the_position_of_the_largest_channel(target, rng, last):
    g = Graph()
    x = g.input(rng.integers(9, size=(2, 21, 5, 27)).astype(np.float32))
    check(g, g.ArgMax(x, axis=1, select_last_index=last), target=target)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
@pytest.mark.parametrize("rows", [(2,), (2, 4), (9,)])
def test_a_few_rows_meet_fed_weights_with_no_packing(rng, rows, dtype):
    g = Graph()
    x, weights = (g.input(rng.integers(-3, 4, shape).astype(dtype)) for shape in ((*rows, 131), (45, 131)))
    y = g.MatMul(x, g.Transpose(weights))
    assert any("packed_matmul" in text for text in launched_kernels(g.model(y))) == (rows == (9,))
    check(g, y, want=lambda x, weights: [x @ weights.T])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_two_filters_for_each_channel_are_depthwise(target, rng, dtype):
    g = Graph()
    x, w = (rng.standard_normal(shape).astype(dtype) for shape in ((2, 5, 9, 8), (10, 1, 3, 3)))
    y = g.Conv(g.input(x), w, group=5, pads=[1] * 4)
    assert "depthwise" in dict(generators_met(g.model(y), "x86-64-v3"))
    want = torch.conv2d(torch.from_numpy(x), torch.from_numpy(w), padding=1, groups=5).numpy()
    check(g, y, target=target, want=lambda _: [want])
