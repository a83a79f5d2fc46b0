"""Kernels that choose the order of their reads: transposes, outer reductions and so on."""

import numpy as np
import pytest
import torch

import ferrule
from graphs import Graph, check, generators_met, launched_kernels, normal


@pytest.mark.parametrize(
    "shape", [(3, 11001), (4, 8192), (512, 512), (17, 2001), (40, 129, 7), (11, 33, 3, 65)]
)
def test_a_transpose_in_whole_and_partial_squares(target, rng, shape):
    g, order = Graph(), [*range(len(shape))]
    order[-1], order[len(shape) > 2] = int(len(shape) > 2), len(shape) - 1
    y = g.Transpose(g.input(normal(rng, *shape)), perm=order)
    assert generators_met(g.model(y)) == [("transposing", "f32")]
    check(g, y, target=target, tolerance=0)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
def test_a_transpose_of_any_size(target, rng, dtype):
    g = Graph()
    first, *others = (
        rng.integers(100, size=(3, *size)).astype(dtype) for size in ((150, 131), (1, 1), (16, 3), (0, 9))
    )
    y = g.Transpose(g.input(first, [3, "h", "w"]), perm=[0, 2, 1])
    assert "transposing" in dict(generators_met(g.model(y)))
    check(g, y, target=target, tolerance=0, feeds=[{"x0": x} for x in others])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("taps", "groups"), [(1, 1), (3, 1), (3, 2)])
def test_a_convolution_stores_its_channels_first(target, rng, taps, groups, dtype):
    g = Graph()
    w, bias = (rng.standard_normal(shape).astype(dtype) for shape in ((70, 6 // groups, taps, taps), 70))
    first, *others = (rng.standard_normal(shape).astype(dtype) for shape in ((2, 6, 70, 41), (3, 6, 3, 4)))
    y = g.Relu(g.Conv(g.input(first, ["n", 6, "h", "w"]), w, bias, strides=[2, 1], group=groups))
    assert all(part in launched_kernels(g.model(y))[-1] for part in ("packed_", "order=[0, 3, 1, 2]"))

    def want(x):
        return [
            torch.conv2d(*map(torch.from_numpy, (x, w, bias)), stride=(2, 1), groups=groups).relu().numpy()
        ]

    check(g, y, target=target, want=want, feeds=[{"x0": x} for x in others])


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_indices_that_wrap_or_are_clamped(rng, mode):
    g = Graph()
    y = g.Pad(g.input(normal(rng, 3, 201), [3, "n"]), [1, 37, 0, 5], mode=mode)
    feeds = [{"x0": normal(rng, 3, n)} for n in (2, 16, 31, 64)]
    check(g, y, want=lambda x: [np.pad(x, [(1, 0), (37, 5)], mode)], feeds=feeds, tolerance=0)


@pytest.mark.parametrize("size", [2, 3, 4])
def test_vectors_run_across_a_short_last_axis(target, rng, size, monkeypatch, capfd):
    monkeypatch.setenv("FERRULE_DUMP", "loops")
    g = Graph()
    x = g.input(normal(rng, 1001, size), ["n", size])
    y = g.Add(g.Slice(x, [-1], [-9], [1], [-1]), normal(rng, size))
    check(g, y, target=target, feeds=[{x: normal(rng, 1, size)}])
    capfd.readouterr()
    ferrule.compile(g.model(y), target="x86-64-v3", cache=False)
    assert f"lanes({np.lcm(8, size)})" in capfd.readouterr().err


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
