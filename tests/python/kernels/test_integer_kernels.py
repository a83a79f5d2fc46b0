"""Quantised matmuls and convolutions, with each kind of dot product that a CPU may have."""

import re

import numpy as np
import pytest
import torch

from devices import compile_for
from graphs import BYTES, Graph, assert_close, check, generators_met, launched_kernels, levels, normal

TILINGS = ["x86-64-v3", "x86-64-v4+vnni", "x86-64-v4+amx", "aarch64+dotprod", "aarch64+i8mm"]


@pytest.fixture(params=["cpu", *(f"cpu/tiles={t}" for t in TILINGS)])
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


AVX2 = "cpu/tiles=x86-64-v3"


def kinds_met(g, y, target):
    return {kind for _, kind in generators_met(g.model(y), target)}


@pytest.mark.parametrize(("left", "right"), BYTES)
@pytest.mark.parametrize(("target", "depth"), [(AVX2, 1001), (AVX2, 20_000), ("cpu/tiles=x86-64-v4", 130)])
def test_pairs_that_would_saturate_are_split(rng, left, right, target, depth):
    g, w, q = Graph(), levels(rng, right, depth, 70), levels(rng, right, 70)
    y = g.MatMulInteger(g.input(levels(rng, left, 13, depth), ["m", depth]), w, g.input(levels(rng, left)), q)
    low, high = np.iinfo(left).min, np.iinfo(left).max
    mostly_calm = (rng.standard_cauchy((70, depth)) * 3 + low + 100).clip(low, high).astype(left)
    feeds = [
        {"x0": x, "x1": np.array(zero, left)}
        for x in (mostly_calm, np.full((1, depth), high, left), np.full((6, depth), low, left))
        for zero in (low, low + 100, high)
    ]
    check(g, y, target=target, want=lambda x, p: [(x - np.int32(p)) @ (w - np.int32(q))], feeds=feeds)
    assert "split_pairs" in kinds_met(g, y, target)


def test_a_strided_convolution_splits_its_windows(rng):
    g, w, p = Graph(), levels(rng, np.int8, 130, 70, 3, 3), np.uint8(3)
    attributes = {"strides": [2, 2], "pads": [1, 1, 1, 1]}
    y = g.ConvInteger(g.input(levels(rng, np.uint8, 2, 70, 9, 11)), w, p, **attributes)
    check(g, y, target=AVX2, want=lambda x: [convolved(x - np.int32(p), w, **attributes).astype(np.int32)])
    assert "split_pairs" in kinds_met(g, y, AVX2)


@pytest.mark.parametrize(
    ("channels", "groups", "kind"),
    [(3, 1, "i8x4"), (8, 1, "i8x8"), (27, 1, "i8x8"), (28, 2, "i8x4"), (16, 2, "i8x8")],
)
def test_squares_take_all_but_a_few_channels_and_ragged_groups(rng, channels, groups, kind):
    g, w, target = Graph(), levels(rng, np.int8, 26, channels, 3, 3), "cpu/tiles=aarch64+i8mm"
    y = g.ConvInteger(g.input(levels(rng, np.int8, 1, channels * groups, 9, 7)), w, group=groups)
    check(g, y, target=target, want=lambda x: [convolved(x, w, group=groups).astype(np.int32)])
    assert kind in kinds_met(g, y, target)


@pytest.mark.parametrize(("largest", "is_safe"), [(64, True), (65, False)])
def test_seven_bit_weights_need_no_splitting(largest, is_safe):
    g, w = Graph(), np.full((40, 9), largest, np.int8) * np.int8([1, -1, 1] * 3)
    y = g.MatMulInteger(g.input(np.full((7, 40), 255, np.uint8)), w)
    check(g, y, target=AVX2, want=lambda x: [x.astype(np.int32) @ w])
    assert ("pairs" in kinds_met(g, y, AVX2)) == is_safe


@pytest.mark.parametrize("target", [AVX2, "cpu/tiles=x86-64-v4+vnni/tiny"])
@pytest.mark.parametrize(("channels", "weight"), [(64, None), (114, -128), (116, -128), (1000, 127)])
def test_winograd_is_exact_up_to_the_largest_sums(rng, target, channels, weight):
    shape = (48, channels, 3, 3)
    g, w = Graph(), levels(rng, np.int8, *shape) if weight is None else np.full(shape, weight, np.int8)
    y = g.ConvInteger(g.input(levels(rng, np.uint8, 1, channels, 15, 16)), w, pads=[1, 1, 1, 1])
    feeds = [{"x0": np.full_like(g.feeds["x0"], 255)}]
    compiled = compile_for(g.model(y), target)
    for given in (g.feeds, *feeds):
        assert_close(compiled.run(given), [convolved(given["x0"], w, pads=[1, 1]).astype(np.int32)])
    assert any(name.startswith("winograd") for name, _ in generators_met(g.model(y), target))


@pytest.mark.parametrize("side", [13, 16])
def test_winograd_is_exact_when_it_transforms_the_weights_as_it_goes(rng, side):
    g, w = Graph(), levels(rng, np.int8, 250, 256, 3, 3) // 2
    y = g.ConvInteger(g.input(levels(rng, np.uint8, 1, 256, side, side)), w, pads=[1, 1, 1, 1])
    check(g, y, target=AVX2, want=lambda x0: [convolved(x0, w, pads=[1, 1]).astype(np.int32)])
    assert ("winograd_products", "i16") in generators_met(g.model(y), AVX2)


@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
@pytest.mark.parametrize(("weight", "fits"), [(2, True), (127, False)])
def test_sixteen_bit_levels_are_integers_only_if_no_sum_overflows(rng, dtype, weight, fits):
    g, w = Graph(opset=21), np.full((600, 20), weight, np.int8)
    x = g.DequantizeLinear(g.input(np.full((9, 600), np.iinfo(dtype).max, dtype)), 0.5, dtype(7))
    y = g.MatMul(x, g.DequantizeLinear(w, 0.25))
    check(g, y, target=AVX2, want=lambda x: [np.float32((x - 7.0) @ w / 8)])
    assert ("i16x2" in kinds_met(g, y, AVX2)) == fits


def test_a_residual_block_keeps_bytes_between_its_kernels(rng):
    g = Graph()

    def rounded(x, scale, zero):
        return g.DequantizeLinear(g.QuantizeLinear(x, scale, np.uint8(zero)), scale, np.uint8(zero))

    def conv(x, taps):
        return g.Conv(
            x, g.DequantizeLinear(levels(rng, np.int8, 16, 16, taps, taps), 2.0**-9), pads=[taps // 2] * 4
        )

    # The scales are powers of two, so nothing is rounded by chance.
    x = g.DequantizeLinear(g.input(levels(rng, np.uint8, 1, 16, 12, 12)), 0.25, np.uint8(101))
    x = rounded(
        g.MaxPool(rounded(conv(x, 1), 0.25, 77), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 0.25, 77
    )
    y = g.QuantizeLinear(g.Add(rounded(conv(rounded(conv(x, 3), 1.0, 0), 1), 0.5, 131), x), 0.5, np.uint8(9))
    check(g, y)
    kernels = launched_kernels(g.model(y), "x86-64-v4+vnni")
    assert not any("div(" in kernel or re.match(r"[^{]*f32\[1, \d+, \d+, 16\]", kernel) for kernel in kernels)


@pytest.mark.parametrize(("second_scale", "is_joined"), [(0.05, True), (0.0813, False)])
def test_a_pad_between_equal_roundings_joins_the_convolution(rng, second_scale, is_joined):
    g, zero = Graph(), np.uint8(100)
    x = g.Transpose(g.input(levels(rng, np.uint8, 1, 9, 9, 16)), perm=[0, 3, 1, 2])
    x, nothing = (g.DequantizeLinear(part, np.float32(0.05), zero) for part in (x, zero))
    padded = g.Pad(x, [0, 0, 0, 0, 0, 0, 1, 1], nothing)
    scale = np.float32(second_scale)
    x = g.DequantizeLinear(g.QuantizeLinear(padded, scale, zero), scale, zero)
    y = g.Conv(x, normal(rng, 16, 1, 3, 3), group=16)
    check(g, y)
    assert any("pad" in kernel for kernel in launched_kernels(g.model(y))) != is_joined


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("is_computed", [False, True])
def test_an_activation_between_roundings_is_a_lookup(target, rng, dtype, is_computed):
    g, zero = Graph(), dtype(np.iinfo(dtype).min + 101)

    def rounded(x, scale):
        return g.DequantizeLinear(g.QuantizeLinear(x, np.float32(scale), zero), np.float32(scale), zero)

    every_level = rng.permutation(np.arange(3 * 343) % 256).astype(dtype).reshape(3, 343)
    if is_computed:
        x = rounded(g.input(np.float32(0.07) * (np.float32(every_level) - zero)), 0.07)
    else:
        x = g.DequantizeLinear(g.input(every_level), np.float32(0.07), zero)
    y = rounded(g.Mul(x, rounded(g.Sigmoid(x), 1 / 151)), 0.0613)
    check(g, y, target=target)
    (kernel,) = launched_kernels(g.model(y))
    assert "quant.look_up(" in kernel
    assert "exp(" not in kernel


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
    assert sum("interleave=4" in kernel and "in_lanes" not in kernel for kernel in kernels) == integer_kernels


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_pointwise_into_depthwise(target, rng, dtype):
    g, zero = Graph(), dtype(9)
    x = g.DequantizeLinear(g.input(levels(rng, dtype, 1, 24, 80, 80)), 0.5, zero)
    wide = g.Conv(x, g.DequantizeLinear(levels(rng, np.int8, 72, 24, 1, 1), 0.25))
    wide = g.DequantizeLinear(g.QuantizeLinear(wide, 256.0, zero), 256.0, zero)
    y = g.Conv(wide, g.DequantizeLinear(levels(rng, np.int8, 72, 1, 3, 3), 0.25), group=72, pads=[1, 1, 1, 1])
    check(g, y, target=target)  # The scales are powers of two, so nothing is rounded by chance.
    assert any(
        name == "pointwise_depthwise" and kind != "f32" for name, kind in generators_met(g.model(y), target)
    )


def test_a_dequantized_sum_too_long_for_32_bits(target):
    g, depth = Graph(), 70_000
    x = g.DequantizeLinear(g.input(np.full((2, depth), 255, np.uint8)), 1.0)
    y = g.MatMul(x, g.DequantizeLinear(np.full((depth, 3), -128, np.int8), 1.0))
    # Plain f32 sums of this many equal terms all round the same way.
    check(
        g, y, target=target, want=lambda _: [np.full((2, 3), -128 * 255 * depth, np.float32)], tolerance=2e-3
    )
