"""Quantised matmuls and convolutions, with each kind of dot product that a CPU may have."""

import numpy as np
import pytest
import torch

from graphs import BYTES, Graph, check, generators_met, launched_kernels, levels, normal


@pytest.fixture(
    params=["cpu", *(f"cpu/tiles={t}" for t in ("x86-64-v3", "x86-64-v4+vnni", "aarch64+dotprod"))]
)
def target(request):
    return request.param


def convolved(x, w, strides=1, pads=(0, 0), dilations=1, group=1):
    """In f64, which holds these sums exactly."""
    operands = (torch.from_numpy(np.asarray(t, np.float64)) for t in (x, w))
    return torch.conv2d(*operands, None, strides, pads[:2], dilations, group).numpy()


@pytest.mark.parametrize(("left", "right"), BYTES)
@pytest.mark.parametrize(("m", "k", "n"), [(1, 130, 1), (29, 67, 53), (17, 6001, 70)])
def test_matmul_is_exact(target, rng, left, right, m, k, n):
    g, w, p, q = Graph(), levels(rng, right, k, n), levels(rng, left), levels(rng, right, n)
    y = g.MatMulInteger(g.input(levels(rng, left, m, k), ["m", k]), w, p, q)
    feeds = [{"x0": levels(rng, left, rows, k)} for rows in (0, 3)]
    check(g, y, target=target, want=lambda x: [(x - np.int32(p)) @ (w - np.int32(q))], feeds=feeds)


@pytest.mark.parametrize(("left", "right"), BYTES)
def test_matmul_of_two_inputs_with_open_sizes(target, rng, left, right):
    def feed(m, k, n):
        arrays = (
            levels(rng, left, 2, m, k),
            levels(rng, right, 2, k, n),
            levels(rng, left),
            levels(rng, right),
        )
        return {f"x{i}": array for i, array in enumerate(arrays)}

    g, shapes = Graph(), [[2, "m", "k"], [2, "k", "n"], [], []]
    y = g.MatMulInteger(*map(g.input, feed(5, 7, 3).values(), shapes))
    feeds = [feed(9, 0, 4), feed(1, 1, 1), feed(13, 64, 50)]
    check(g, y, target=target, want=lambda a, b, p, q: [(a - np.int32(p)) @ (b - np.int32(q))], feeds=feeds)


@pytest.mark.parametrize(("left", "right"), BYTES)
@pytest.mark.parametrize("is_symmetric", [True, False])
@pytest.mark.parametrize(
    ("channels", "weights", "attributes"),
    [
        (3, (19, 3, 7, 7), {"strides": [2, 2], "pads": [3, 2, 3, 2]}),
        (22, (35, 22, 1, 1), {"strides": [2, 1]}),
        (16, (18, 8, 3, 3), {"group": 2, "dilations": [1, 2], "pads": [1, 1, 1, 1]}),
        (9, (12, 3, 3, 3), {"group": 3}),
    ],
)
def test_convolution_is_exact(target, rng, left, right, is_symmetric, channels, weights, attributes):
    g, w, p = Graph(), levels(rng, right, *weights), levels(rng, left)
    q = np.zeros((), right) if is_symmetric else levels(rng, right)
    y = g.ConvInteger(g.input(levels(rng, left, 2, channels, 9, 11)), w, p, q, **attributes)
    check(
        g,
        y,
        target=target,
        want=lambda x: [convolved(x - np.int32(p), w - np.int32(q), **attributes).astype(np.int32)],
    )


def dequantized_layers(rng, axis):
    """A convolution and a matmul between DequantizeLinear nodes, with weight scales along `axis` of each."""
    g = Graph()
    x = g.DequantizeLinear(g.input(levels(rng, np.uint8, 1, 12, 12, 12)), 0.02, np.uint8(121))
    scales = np.abs(normal(rng, 12)) / 100
    filters = g.DequantizeLinear(
        levels(rng, np.int8, 12, 12, 3, 3), scales, np.zeros(12, np.int8), axis=1 - axis
    )
    matrix = g.DequantizeLinear(levels(rng, np.int8, 12, 12), scales, levels(rng, np.int8, 12), axis=axis)
    return g, g.Conv(x, filters, normal(rng, 12), pads=[1, 1, 1, 1]), g.MatMul(x, matrix)


@pytest.mark.parametrize("axis", [0, 1])
def test_dequantized_operands(target, rng, axis):
    check(*dequantized_layers(rng, axis), target=target)


@pytest.mark.parametrize(("axis", "integer_kernels"), [(1, 2), (0, 0)])
def test_only_scales_that_leave_the_sum_allow_integers(rng, axis, integer_kernels):
    g, *outputs = dequantized_layers(rng, axis)
    kernels = launched_kernels(g.model(*outputs), "x86-64-v4+vnni")
    assert sum("interleave=4" in kernel for kernel in kernels) == integer_kernels


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_pointwise_into_depthwise(target, rng, dtype):
    g, zero = Graph(), dtype(9)
    x = g.DequantizeLinear(g.input(levels(rng, dtype, 1, 24, 80, 80)), 0.5, zero)
    wide = g.Conv(x, g.DequantizeLinear(levels(rng, np.int8, 72, 24, 1, 1), 0.25))
    wide = g.DequantizeLinear(g.QuantizeLinear(wide, 256.0, zero), 256.0, zero)
    y = g.Conv(wide, g.DequantizeLinear(levels(rng, np.int8, 72, 1, 3, 3), 0.25), group=72, pads=[1, 1, 1, 1])
    check(g, y, target=target)  # The scales are powers of two, so nothing is rounded by chance.
    assert any(
        name == "pointwise_depthwise" and "x" in kind for name, kind in generators_met(g.model(y), target)
    )


def test_a_dequantized_sum_too_long_for_32_bits(target):
    g, depth = Graph(), 70_000
    x = g.DequantizeLinear(g.input(np.full((2, depth), 255, np.uint8)), 1.0)
    y = g.MatMul(x, g.DequantizeLinear(np.full((depth, 3), -128, np.int8), 1.0))
    # Plain f32 sums of this many equal terms all round the same way.
    check(
        g, y, target=target, want=lambda _: [np.full((2, 3), -128 * 255 * depth, np.float32)], tolerance=2e-3
    )
