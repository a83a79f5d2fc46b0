"""Operators with an algorithm of their own, at sizes that reach each of its cases."""

import numpy as np
import pytest

from devices import compile_for
from ferrule import ir, ops
from graphs import TARGETS, Graph, check, launched_kernels, normal


@pytest.mark.parametrize("declared", [1031, 2 * 1031, 4096, "n"])
@pytest.mark.parametrize(("parts", "inverse"), [(1, 0), (2, 0), (2, 1)])
def test_a_fourier_transform_of_any_length(rng, declared, parts, inverse):
    def reference(x):
        y = (np.fft.ifft if inverse else np.fft.fft)(x @ np.array([1, 1j][:parts], complex))
        return [np.stack([y.real, y.imag], -1).astype(np.float32)]

    g = Graph()
    first, *others = (normal(rng, 2, n, parts) for n in ([declared] if declared != "n" else [1, 2, 17, 1000]))
    y = g.DFT(g.input(first, [2, declared, parts]), inverse=inverse)
    model = check(g, y, want=reference, feeds=[{"x0": x} for x in others])
    if declared == "n":
        x = normal(rng, 2, 100_003, parts)  # Its matrix of roots would take 80 GB.
        assert np.linalg.norm(model(x) - reference(x)[0]) < 2e-6 * np.linalg.norm(reference(x)[0])


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("right", [False, True])
def test_a_sorted_row_is_bisected(target, rng, dtype, right):
    rows, wanted = (ir.Var(name, ir.TensorType((2, ir.size(name)), np.dtype(dtype).name)) for name in "ab")
    model = compile_for(ir.Function([rows, wanted], ops.searchsorted(rows, wanted, right)), target)
    for length in (0, 1, 2, 7, 64, 1001):
        x, y = (
            np.sort(rng.integers(50, size=(2, length))).astype(dtype),
            rng.integers(-1, 52, (2, 99)).astype(dtype),
        )
        want = [np.searchsorted(*pair, "right" if right else "left") for pair in zip(x, y, strict=True)]
        np.testing.assert_array_equal(model(x, y), want)


@pytest.mark.parametrize(
    ("target", "limit"), [*((each, 40) for each in TARGETS), ("cpu", 0), ("cpu", 1), ("cpu", 10_000)]
)
def test_suppression_among_many_boxes_with_equal_scores(target, rng, limit):
    corners = rng.uniform(0, 100, (2, 700, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(5, 30, corners.shape)], -1).astype(np.float32)
    scores = (rng.integers(50, size=(2, 3, 700)) / 50).astype(np.float32)
    scores[:, 0, 100:600] = 0
    g = Graph()
    check(
        g,
        g.NonMaxSuppression(g.input(boxes), g.input(scores), [limit], np.float32([0.3]), np.float32([0.1])),
        target=target,
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int64])
def test_running_totals_and_scatters_of_long_rows(target, rng, dtype):
    g = Graph()
    x, updates = (rng.integers(-3, 4, (rows, 1100)).astype(dtype) for rows in (37, 90))
    places = rng.integers(37, size=(90, 1))

    def want(x, updates):
        scattered = x.copy()
        np.add.at(scattered, places[:, 0], updates)
        return [x.cumsum(0, dtype), scattered]

    x, updates = g.input(x, [37, "n"]), g.input(updates, [90, "n"])
    check(g, g.CumSum(x, 0), g.ScatterND(x, places, updates, reduction="add"), target=target, want=want)


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMax"])
def test_one_long_reduction_is_shared_out(rng, op):
    g = Graph()
    y = getattr(g, op)(g.input(rng.integers(-9, 9, (3, 301, 307)).astype(np.float32)))
    assert len(launched_kernels(g.model(y))) == 2
    check(g, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_long_softmax_is_shared_out(rng, dtype):
    g, x = Graph(), normal(rng, 1, 70_001).astype(dtype) * 4
    x[0, ::7] = -np.inf
    y = g.Softmax(g.input(x))
    assert len(launched_kernels(g.model(y))) > 1
    check(g, y)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(("side", "stride", "kernels"), [(2, 2, 1), (3, 2, 1), (5, 1, 2)])
def test_a_pool_of_channels_first_needs_no_transpose(target, rng, op, side, stride, kernels):
    g = Graph()
    x = g.input(normal(rng, 2, 5, 19, 75))
    y = getattr(g, op)(x, kernel_shape=[side] * 2, strides=[stride] * 2, pads=[side // 2] * 4)
    texts = launched_kernels(g.model(y))
    assert len(texts) == kernels
    assert not any("transpose" in text for text in texts)
    check(g, y, target=target)
