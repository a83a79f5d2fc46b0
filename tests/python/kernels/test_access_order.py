"""Kernels that choose the order of their reads: transposes, outer reductions and so on."""

import re

import numpy as np
import pytest
import torch

import ferrule
from graphs import Graph, check, generators_met, launched_kernels, normal


@pytest.fixture
def loops_of(monkeypatch, capfd):
    def dump(model):
        capfd.readouterr()
        with monkeypatch.context() as patch:
            patch.setenv("FERRULE_DUMP", "loops")
            ferrule.compile(model, target="x86-64-v3", cache=False)
        return capfd.readouterr().err

    return dump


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
    w, bias = (rng.standard_normal(shape).astype(dtype) for shape in ((70, 34 // groups, taps, taps), 70))
    first, *others = (rng.standard_normal(shape).astype(dtype) for shape in ((2, 34, 70, 41), (3, 34, 3, 4)))
    y = g.Relu(g.Conv(g.input(first, ["n", 34, "h", "w"]), w, bias, strides=[2, 1], group=groups))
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
def test_vectors_run_across_a_short_last_axis(target, rng, size, loops_of):
    g = Graph()
    x = g.input(normal(rng, 1001, size), ["n", size])
    y = g.Add(g.Slice(x, [-1], [-9], [1], [-1]), normal(rng, size))
    check(g, y, target=target, feeds=[{x: normal(rng, 1, size)}])
    assert f"lanes({np.lcm(8, size)})" in loops_of(g.model(y))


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


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize(("rows", "prefetches"), [(40, False), (4001, True)])
def test_a_short_sum_fetches_a_large_residual_ahead(target, rng, loops_of, dtype, rows, prefetches):
    g = Graph()
    x, w, residual = (
        rng.integers(-9, 9, shape).astype(dtype) for shape in ((rows, 24), (24, 70), (rows, 70))
    )
    y = g.Add(g.MatMul(g.input(x), w), g.input(residual))
    check(g, y, target=target, want=lambda *_: [x @ w + residual], tolerance=0)
    assert len(set(re.findall(r"prefetch\W+(\w+)", loops_of(g.model(y))))) == 2 * prefetches


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_long_rows_that_are_computed_are_summed_a_band_at_a_time(rng, dtype):
    g = Graph()
    row, matrix = (rng.integers(-9, 9, shape).astype(dtype) for shape in ((1, 500), (500, 1100)))
    y = g.MatMul(g.input(row), g.Abs(g.input(matrix)))
    check(g, y, want=lambda *_: [row @ abs(matrix)], tolerance=0)
    assert "[16, 32, 1100]" in launched_kernels(g.model(y))[0]


def test_a_transposed_matrix_is_summed_along_its_rows(rng):
    g = Graph()
    y = g.Gemm(g.input(normal(rng, 1, 2048)), g.input(normal(rng, 1100, 2048)), transB=1)
    check(g, y)
    assert len(launched_kernels(g.model(y))) == 1


def test_a_few_maxima_take_each_line_in_turn(target, rng, loops_of):
    g = Graph()
    y = g.ReduceMax(g.Mul(g.input(normal(rng, 1, 24, 50, 64)), normal(rng, 4, 24, 1, 1)), [1])
    check(g, y, target=target)
    assert re.search(r"parallel item in 0 \.\. 50 {\s+for i in 0 \.\. 4 ", loops_of(g.model(y)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_short_rows_take_their_logarithms_in_one_vector(target, loops_of, rng, dtype):
    g, x = Graph(), rng.standard_normal((43, 80)).astype(dtype)
    y = g.LogSoftmax(g.input(x, ["n", 80]), axis=1)
    assert re.search(r"results\[.*lanes.*\] = log1p", loops_of(g.model(y)))
    feeds = [{"x0": x[:n]} for n in (0, 1, 8, 43)]
    check(g, y, target=target, feeds=feeds, want=lambda x: [x - np.log(np.exp(x).sum(1, keepdims=True))])


def test_a_running_sum_down_wide_rows_goes_in_strips(target, loops_of, rng):
    g, x = Graph(), rng.integers(-9, 9, (2, 5, 9001)).astype(np.float32)
    y = g.CumSum(g.input(x, [2, 5, "n"]), 1)
    assert "totals: f32[4096]" in loops_of(g.model(y))
    feeds = [{"x0": x[..., :n].copy()} for n in (0, 3, 4096, 9001)]
    check(g, y, target=target, feeds=feeds, want=lambda x: [x.cumsum(1)], tolerance=0)
