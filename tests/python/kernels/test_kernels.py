"""Each kernel at empty, unit, prime and ragged sizes, in each target's tiling."""

import pickle
import re

import ml_dtypes
import numpy as np
import pytest

import ferrule
from graphs import Graph, assert_close, check, generators_met, launched_kernels, normal, run_peer

MATMUL_SIZES = [
    (0, 4, 5),
    (3, 0, 5),
    (3, 4, 0),
    (1, 1, 1),
    (1, 257, 131),
    (7, 13, 1),
    (49, 31, 24),
    (97, 5, 67),
    (211, 130, 33),
    (20, 700, 300),
    (21, 4099, 70),
]


@pytest.mark.parametrize(("m", "k", "n"), MATMUL_SIZES)
def test_matmul_with_epilogue(target, rng, m, k, n):
    g, weights, bias = Graph(), normal(rng, k, n), normal(rng, n)
    y = g.Relu(g.Add(g.Add(g.MatMul(g.input(normal(rng, m, k)), weights), bias), g.input(normal(rng, m, n))))
    check(g, y, target=target, want=lambda x, skip: [np.maximum(x @ weights + bias + skip, 0)])


def test_matmul_with_no_depth_and_open_sizes(rng):
    g = Graph()
    y = g.MatMul(g.input(normal(rng, 3, 0), ["m", 0]), g.input(normal(rng, 0, 70), [0, "n"]))
    check(g, y, want=lambda a, b: [a @ b])


def test_one_matmul_kernel_serves_every_size(target, rng):
    g = Graph()
    y = g.MatMul(g.input(normal(rng, 2, 3), ["m", "k"]), g.input(normal(rng, 3, 4), ["k", "n"]))
    sizes = MATMUL_SIZES + [(m, 9, m + 10) for m in range(1, 20)]
    feeds = [{"x0": normal(rng, m, k), "x1": normal(rng, k, n)} for m, k, n in sizes]
    check(g, y, target=target, want=lambda a, b: [a @ b], feeds=feeds)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((2, 3, 7, 5), (2, 3, 5, 19)),
        ((3, 1, 4, 5), (2, 5, 3)),
        ((5,), (2, 5, 3)),
        ((2, 4, 5), (5,)),
        ((5,), (5,)),
        ((4, 5), (3, 1, 5, 2)),
        ((0, 4, 5), (1, 5, 2)),
    ],
)
def test_batched_matmul_broadcasts(target, rng, a, b):
    g = Graph()
    check(
        g,
        g.MatMul(g.input(normal(rng, *a)), g.input(normal(rng, *b))),
        target=target,
        want=lambda a, b: [a @ b],
    )


@pytest.mark.parametrize("rows", [1, 53, 1201])
def test_matmul_prologue(target, rng, rows):
    g = Graph()
    gated = g.Mul(g.Sigmoid(g.input(normal(rng, 2, rows, 37))), g.input(normal(rng, 2, 1, 37)))
    turned = g.Transpose(g.input(normal(rng, 37, rows)))
    check(g, g.MatMul(gated, normal(rng, 37, 43)), g.MatMul(turned, normal(rng, 37, 9)), target=target)


@pytest.mark.parametrize(
    ("dtype", "tolerance"),  # One unit in the last place of the 16-bit types.
    [(np.float64, 1e-13), (np.int32, 0), (np.int64, 0), (np.float16, 2**-10), (ml_dtypes.bfloat16, 2**-7)],
)
def test_matmul_dtypes(rng, dtype, tolerance):
    g = Graph()
    y = g.MatMul(
        g.input((9 * normal(rng, 13, 29)).astype(dtype)), g.input((9 * normal(rng, 29, 21)).astype(dtype))
    )
    check(
        g,
        y,
        want=lambda a, b: [(a.astype(np.float64) @ b.astype(np.float64)).astype(dtype)],
        tolerance=tolerance,
    )


CONVOLUTIONS = {
    "pointwise": ((2, 13, 7, 9), (29, 13, 1, 1), {}),
    "pointwise strided": ((1, 8, 11, 13), (17, 8, 1, 1), {"strides": [2, 3]}),
    "pointwise padded": ((1, 4, 3, 3), (5, 4, 1, 1), {"pads": [1, 0, 2, 1]}),
    "stem": ((1, 3, 37, 41), (19, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
    "3x3": ((2, 11, 13, 7), (23, 11, 3, 3), {"pads": [1, 1, 1, 1]}),
    "3x3 wide": ((2, 67, 23, 29), (53, 67, 3, 3), {"pads": [1, 1, 1, 1]}),
    "3x3 wide, few pixels": ((1, 64, 7, 9), (80, 64, 3, 3), {"pads": [1, 1, 1, 1]}),
    "3x3 wide, uneven padding": ((1, 48, 31, 18), (64, 48, 3, 3), {"pads": [0, 2, 1, 0]}),
    "5x5 wide": ((1, 48, 19, 22), (64, 48, 5, 5), {"pads": [2, 2, 2, 2]}),
    "3x5 wide": ((1, 64, 16, 21), (64, 64, 3, 5), {"pads": [1, 0, 0, 3]}),
    "1x7 wide": ((1, 130, 17, 17), (140, 130, 1, 7), {"pads": [0, 3, 0, 3]}),
    "3x1 wide": ((2, 130, 19, 9), (140, 130, 3, 1), {"pads": [1, 0, 1, 0]}),
    "1-D wide": ((1, 130, 301), (140, 130, 4), {"pads": [2, 1]}),
    "deep and strided": ((1, 400, 9, 11), (70, 400, 3, 3), {"strides": [2, 2]}),
    "one pixel": ((1, 5, 1, 1), (3, 5, 3, 3), {"pads": [1, 1, 1, 1]}),
    "one filter": ((1, 1, 9, 9), (1, 1, 2, 4), {"auto_pad": "SAME_LOWER"}),
    "dilated": ((1, 6, 17, 19), (9, 6, 3, 3), {"dilations": [2, 3], "pads": [2, 0, 1, 3]}),
    "empty batch": ((0, 3, 5, 5), (4, 3, 3, 3), {}),
    "grouped": ((2, 15, 9, 8), (21, 5, 3, 3), {"group": 3, "pads": [1, 1, 1, 1]}),
    "grouped pointwise": ((1, 32, 5, 5), (64, 8, 1, 1), {"group": 4}),
    "depth multiplier": ((1, 7, 9, 8), (14, 1, 3, 3), {"group": 7}),
    "depthwise": ((2, 19, 13, 23), (19, 1, 3, 3), {"group": 19, "pads": [1, 1, 1, 1]}),
    "depthwise strided": (
        (1, 32, 15, 14),
        (32, 1, 5, 5),
        {"group": 32, "strides": [2, 2], "auto_pad": "SAME_UPPER"},
    ),
    "depthwise wider than its input": ((1, 9, 2, 3), (9, 1, 7, 7), {"group": 9, "pads": [3, 3, 3, 3]}),
    "depthwise dilated": (
        (1, 8, 11, 31),
        (8, 1, 3, 3),
        {"group": 8, "dilations": [3, 2], "pads": [3, 2, 3, 2]},
    ),
    "depthwise 1-D": ((1, 67, 1009), (67, 1, 31), {"group": 67, "pads": [30, 0]}),
    "depthwise 3-D": ((1, 5, 4, 5, 11), (5, 1, 3, 2, 3), {"group": 5, "pads": [1, 0, 1, 1, 1, 1]}),
    "1-D": ((2, 7, 53), (11, 7, 5), {"strides": [3], "pads": [2, 1]}),
    "3-D": ((1, 3, 5, 7, 6), (10, 3, 2, 3, 3), {"pads": [1, 1, 0, 0, 1, 2]}),
}


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolution(target, rng, case):
    shape, weights, attributes = CONVOLUTIONS[case]
    g = Graph()
    y = g.Conv(g.input(normal(rng, *shape)), normal(rng, *weights), normal(rng, weights[0]), **attributes)
    check(g, g.Clip(y, -1.0, 60.0), target=target)


@pytest.mark.parametrize("case", [case for case in CONVOLUTIONS if re.search(r"\d\S* wide$", case)])
def test_wide_convolutions_use_winograds_algorithm(rng, case):
    shape, weights, attributes = CONVOLUTIONS[case]
    g = Graph()
    model = g.model(g.Conv(g.input(normal(rng, *shape)), normal(rng, *weights), **attributes))
    assert any("winograd_output" in kernel for kernel in launched_kernels(model, "x86-64-v3"))


@pytest.mark.parametrize(
    ("shape", "window"), [((2, 67, 23, 29), (3, 3)), ((1, 48, 37, 22), (5, 5)), ((1, 130, 13, 61), (1, 7))]
)
def test_winograd_takes_a_large_image_by_blocks(target, rng, shape, window):
    g = Graph()
    x = g.input(normal(rng, *shape))
    y = g.Conv(x, normal(rng, shape[1], shape[1], *window), auto_pad="SAME_UPPER")
    y = g.Relu(g.Add(y, x))
    check(g, y, target=target)
    assert (
        sum(
            "winograd" in kernel and "weights" not in kernel
            for kernel in launched_kernels(g.model(y), "x86-64-v3")
        )
        == 1
    )


@pytest.mark.parametrize("threads", [1, 16])
@pytest.mark.parametrize(
    ("shape", "weights"),
    [
        ((1, 256, 14, 14), (250, 256, 3, 3)),
        ((2, 272, 5, 7), (400, 272, 3, 3)),
        ((1, 384, 8, 8), (384, 384, 1, 3)),
    ],
)
def test_winograd_transforms_the_weights_as_it_goes_for_a_small_image(rng, shape, weights, threads):
    g = Graph()
    model = g.model(g.Conv(g.input(normal(rng, *shape)), normal(rng, *weights), auto_pad="SAME_UPPER"))
    for target in ("cpu/tiles=x86-64-v3", "cpu/tiles=x86-64-v4"):
        assert ("winograd_products", "f32") in generators_met(model, target)
        got = ferrule.compile(model, target=target, threads=threads).run(g.feeds)
        assert_close(got, run_peer(model, g.feeds))


@pytest.mark.parametrize(
    ("shape", "weights", "attributes"),
    [
        ((2, 3, 21, 45), (3, 1, 5, 5), {"pads": [2, 2, 2, 2]}),
        ((1, 20, 9, 32), (60, 1, 3, 2), {"pads": [0, 3, 1, 0], "strides": [2, 1], "dilations": [1, 3]}),
        ((3, 6, 100), (6, 1, 11), {"pads": [10, 0]}),
        ((2, 5, 11, 71), (10, 1, 3, 3), {"pads": [1, 1, 1, 1], "strides": [2, 2]}),
    ],
)
def test_a_depthwise_convolution_of_planes_turns_nothing(target, rng, shape, weights, attributes):
    g = Graph()
    x = g.input(normal(rng, *shape))
    y = g.Relu(g.Conv(x, normal(rng, *weights), normal(rng, weights[0]), group=shape[1], **attributes))
    check(g, y, target=target)
    kernels = " ".join(launched_kernels(g.model(y)))
    assert "conv.planar" in kernels
    assert "transpose" not in kernels


SEPARABLE = {
    "3x3": (96, (3, 3), {"pads": [1, 1, 1, 1]}),
    "ragged panel": (101, (3, 3), {"pads": [1, 1, 1, 1], "strides": [2, 2]}),
    "5x5": (72, (5, 5), {"auto_pad": "SAME_UPPER", "strides": [2, 1]}),
    "dilated": (80, (3, 2), {"pads": [7, 0, 2, 1], "dilations": [3, 2]}),
    "skipping lines": (67, (2, 3), {"pads": [3, 1, 4, 1], "strides": [3, 1]}),
    "one line": (128, (1, 7), {"pads": [0, 3, 0, 3]}),
}


def separable(g, rng, x, case):
    channels, window, attributes = SEPARABLE[case]
    wide = g.Conv(x, normal(rng, channels, 11, 1, 1), normal(rng, channels))
    wide = g.Mul(wide, g.Sigmoid(wide))
    return wide, g.Relu(g.Conv(wide, normal(rng, channels, 1, *window), group=channels, **attributes))


@pytest.mark.parametrize("case", SEPARABLE)
def test_pointwise_and_depthwise_convolutions_share_a_kernel(target, rng, case):
    g = Graph()
    _, y = separable(g, rng, g.input(normal(rng, 2, 11, 53, 41)), case)
    check(g, y, target=target)
    assert sum("packed_matmul" in k or "conv" in k for k in launched_kernels(g.model(y), "x86-64-v3")) == 1


@pytest.mark.parametrize("case", ["ragged panel", "5x5"])
def test_separable_convolution_of_any_size(target, rng, case):
    g = Graph()
    _, y = separable(g, rng, g.input(normal(rng, 1, 11, 9, 9), ["n", 11, "h", "w"]), case)
    sizes = [(1, 1, 1), (0, 4, 4), (3, 2, 17), (1, 129, 8), (1, 70, 90)]
    check(g, y, target=target, feeds=[{"x0": normal(rng, n, 11, h, w)} for n, h, w in sizes])
    assert sum("packed_matmul" in k or "conv" in k for k in launched_kernels(g.model(y), "x86-64-v3")) == 1


def test_an_image_that_is_also_a_result_is_computed_whole(rng):
    g = Graph()
    check(g, *separable(g, rng, g.input(normal(rng, 2, 11, 53, 41)), "3x3"))


@pytest.mark.parametrize("threads", [1, 3, 7, 32])
def test_blocks_and_bands_suit_any_number_of_threads(rng, threads):
    g = Graph()
    _, y = separable(g, rng, g.input(normal(rng, 1, 11, 47, 75)), "3x3")
    model = g.model(g.Conv(y, normal(rng, 64, 96, 3, 3) / 30))
    assert_close(ferrule.compile(model, threads=threads).run(g.feeds), run_peer(model, g.feeds))


def test_winograd_can_be_turned_off(rng):
    g = Graph()
    model = g.model(g.Conv(g.input(normal(rng, 1, 64, 20, 20)), normal(rng, 64, 64, 3, 3)))
    used, unused = (pickle.dumps(ferrule.compile(model, winograd=allowed)) for allowed in (True, False))
    assert b"winograd_output" in used
    assert b"winograd_output" not in unused
    assert len(used) < 1.25 * len(unused)  # Its larger weights are made at loading.


@pytest.mark.parametrize(
    "case", ["pointwise strided", "stem", "3x3 wide", "1x7 wide", "grouped", "depthwise", "depthwise strided"]
)
def test_convolution_of_any_size(target, rng, case):
    shape, weights, attributes = CONVOLUTIONS[case]
    g = Graph()
    y = g.Conv(g.input(normal(rng, *shape), ["n", shape[1], "h", "w"]), normal(rng, *weights), **attributes)
    sizes = [(1, 1, 1), (0, 4, 4), (3, 2, 17), (1, 29, 8), (2, 16, 9)]
    check(g, y, target=target, feeds=[{"x0": normal(rng, n, shape[1], h, w)} for n, h, w in sizes])


@pytest.mark.parametrize(
    ("shape", "weights", "attributes"),
    [
        ((2, 5, 7, 6), (5, 9, 2, 2), {"strides": [2, 2]}),
        (
            (1, 6, 5, 7),
            (6, 5, 3, 4),
            {"strides": [2, 3], "pads": [1, 0, 1, 2], "output_padding": [1, 2], "group": 2},
        ),
        ((1, 3, 11), (3, 4, 3), {"strides": [4], "dilations": [3]}),
        ((1, 4, 3, 3), (4, 1, 1, 1), {"strides": [3, 2], "group": 4}),
    ],
)
def test_transposed_convolution(rng, shape, weights, attributes):
    g = Graph()
    check(g, g.ConvTranspose(g.input(normal(rng, *shape)), normal(rng, *weights), **attributes))


@pytest.mark.parametrize(
    ("op", "extra"), [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
)
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 37, 13, 11), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((1, 1, 1, 1), {"kernel_shape": [1, 1]}),
        ((0, 3, 4, 4), {"kernel_shape": [2, 2]}),
        ((1, 8, 7, 10), {"kernel_shape": [3, 2], "strides": [3, 3], "pads": [1, 0, 1, 1], "ceil_mode": 1}),
        ((1, 5, 7, 6), {"kernel_shape": [40, 40], "strides": [40, 40], "ceil_mode": 1}),
        ((1, 9, 5, 6), {"kernel_shape": [13, 13], "pads": [6, 6, 6, 6]}),
        ((2, 3, 53), {"kernel_shape": [5], "dilations": [2], "pads": [3, 1]}),
    ],
)
def test_pooling(target, rng, op, extra, shape, attributes):
    g = Graph(opset=19)
    x = -1 - np.abs(normal(rng, *shape))  # All negative, so that padding with zeros would show.
    check(g, getattr(g, op)(g.input(x), **attributes, **extra), target=target)


ROWS = [(0, 5), (1, 1), (3, 7), (5, 8), (13, 67), (2, 1031), (307, 96)]


def softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return e / e.sum(axis, keepdims=True)


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + np.float32(1e-5))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [*ROWS, ("rows", "columns")])
def test_softmax(target, rng, shape, axis):
    g, sizes = Graph(), [shape] if shape in ROWS else ROWS
    y = g.Softmax(g.input(30 * normal(rng, *sizes[0]), shape), axis=axis)
    check(
        g,
        y,
        target=target,
        want=lambda x: [softmax(x, axis)],
        feeds=[{"x0": normal(rng, *s)} for s in sizes[1:]],
    )


@pytest.mark.parametrize("shape", ROWS)
def test_layer_norm(target, rng, shape):
    g, scale, bias = Graph(), normal(rng, shape[1]), normal(rng, shape[1])
    y = g.LayerNormalization(g.Add(g.input(normal(rng, *shape)), 3.0), scale, bias)
    check(g, y, target=target, want=lambda x: [layer_norm(x + 3) * scale + bias])


@pytest.mark.parametrize(("channels", "groups"), [(1, 1), (30, 1), (30, 6), (30, 30)])
def test_group_norm_in_both_spellings(target, rng, channels, groups):
    g = Graph(opset=21)
    x = g.Conv(g.input(normal(rng, 2, 3, 7, 5), ["n", 3, "h", 5]), normal(rng, channels, 3, 1, 1))
    grouped = g.InstanceNormalization(g.Reshape(x, [0, groups, -1]), *normal(rng, 2, groups))
    direct = g.GroupNormalization(x, *normal(rng, 2, channels), num_groups=groups)
    check(g, g.Reshape(grouped, g.Shape(x)), direct, target=target)


@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 2], [1, 2], [0, 1, 2]])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 0, 5), (7, 13, 67), (67, 41, 3), ("a", "b", "c")])
def test_reductions(target, rng, shape, axes):
    g, axis = Graph(), tuple(axes)
    sizes = [(2, 3, 41), (1, 1, 1), (0, 2, 3), (37, 5, 8)] if "a" in shape else [shape]
    x = g.input(normal(rng, *sizes[0]), shape)
    outputs = (
        g.ReduceSum(x, axes, keepdims=0),
        g.ReduceMax(x, axes),
        g.ReduceMin(g.Cast(g.Mul(x, 99.0), to=6), axes),
    )

    def want(x):
        whole = (x * 99).astype(np.int32)
        return (
            x.sum(axis),
            x.max(axis, keepdims=True, initial=-np.inf),
            whole.min(axis, keepdims=True, initial=2**31 - 1),
        )

    check(g, *outputs, target=target, want=want, feeds=[{"x0": normal(rng, *s)} for s in sizes[1:]])


@pytest.mark.parametrize(
    "shape", [(), (0,), (1,), (19,), (3, 1, 67), (5, 4099), (100_003,), ("n",), ("n", "m")]
)
def test_elementwise_chain(target, rng, shape):
    g = Graph()
    sizes = [(n,) * len(shape) for n in (5, 0, 1, 8, 211)] if "n" in shape else [shape]
    x = g.input(normal(rng, *sizes[0]), shape)
    y = g.Where(g.Greater(x, 0.5), g.Mul(x, g.Sigmoid(x)), g.Sub(g.Tanh(x), g.Erf(g.Abs(x))))
    check(g, y, target=target, feeds=[{"x0": normal(rng, *s)} for s in sizes[1:]])


def test_sizes_that_may_broadcast(target, rng):
    g = Graph()
    y = g.Sub(g.input(normal(rng, 3, 19), [None, None]), g.input(normal(rng, 3, 19), [None, None]))
    pairs = [((1, 19), (3, 1)), ((3, 1), (1, 1)), ((0, 1), (1, 9)), ((1, 1), (4, 33))]
    check(
        g,
        y,
        target=target,
        want=lambda a, b: [a - b],
        feeds=[{"x0": normal(rng, *a), "x1": normal(rng, *b)} for a, b in pairs],
    )


@pytest.mark.parametrize(("heads", "size"), [(3, 32), (2, 20), (1, 7)])
def test_attention_of_any_length(target, rng, heads, size):
    g, width = Graph(), heads * size

    def feed(batch, length):
        return {"x0": normal(rng, batch, length, width), "x1": normal(rng, batch, 1, 1, length)}

    x, mask = g.input(feed(2, 9)["x0"], ["b", "s", width]), g.input(feed(2, 9)["x1"], ["b", 1, 1, "s"])

    def project(order):
        y = g.Add(g.MatMul(x, normal(rng, width, width) / 8), normal(rng, width))
        return g.Transpose(g.Reshape(y, [0, 0, heads, size]), perm=order)

    scores = g.Add(g.Div(g.MatMul(project([0, 2, 1, 3]), project([0, 2, 3, 1])), size**0.5), mask)
    mixed = g.Transpose(g.MatMul(g.Softmax(scores), project([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    check(
        g,
        g.Reshape(mixed, g.Shape(x)),
        target=target,
        feeds=[feed(1, 1), feed(3, 17), feed(1, 64), feed(1, 131)],
    )


def causal(g, scores):
    return g.Where(np.tri(37, 53, dtype=bool), scores, -np.inf)


def without_nan(g, shares):
    return g.Where(g.IsNaN(shares), 0.0, shares)


# How a model gets from the scores to the weights, and whether it is then one kernel.
ATTENTIONS = {
    "plain": (lambda g, s: g.Softmax(s), True),
    "causal": (lambda g, s: g.Softmax(causal(g, g.Mul(s, 0.3))), True),
    "capped": (lambda g, s: g.Softmax(g.Mul(g.Tanh(g.Div(s, 5.0)), 5.0)), True),
    "rows with no keys": (
        lambda g, s: without_nan(g, g.Softmax(g.Where(np.tri(37, 53, -3, bool), s, -np.inf))),
        True,
    ),
    "heads in groups": (
        lambda g, s: g.Reshape(g.Softmax(causal(g, g.Reshape(s, [6, 37, 53]))), [2, 3, 37, 53]),
        True,
    ),
    "over the queries": (lambda g, s: g.Softmax(s, axis=2), False),
    "around the softmax": (lambda g, s: g.Mul(g.Softmax(s), s), False),
    "two softmaxes": (lambda g, s: g.Softmax(g.Softmax(s)), False),
}


@pytest.mark.parametrize("case", ATTENTIONS)
def test_attention_in_its_many_forms(target, rng, case):
    g, (weigh, is_fused) = Graph(), ATTENTIONS[case]
    q, k, v = (g.input(normal(rng, 2, 3, *shape)) for shape in ((37, 20), (20, 53), (53, 70)))
    y = g.MatMul(weigh(g, g.MatMul(g.Sin(q), k)), v)
    check(g, y, target=target)
    assert any(name in ("attention", "softmax_chain") for name, _ in generators_met(g.model(y))) == is_fused


def test_attention_whose_weights_are_a_result_or_hold_nan(rng):
    g, queries = Graph(), normal(rng, 2, 9, 8)
    queries[1, 4, 0] = np.nan
    q, k, v = g.input(queries), g.input(normal(rng, 2, 8, 19)), g.input(normal(rng, 2, 19, 5))
    shares = g.Softmax(g.MatMul(q, k))
    check(g, g.MatMul(shares, v), want=lambda q, k, v: [softmax(q @ k, 2) @ v])
    check(g, g.MatMul(shares, v), shares, want=lambda q, k, v: [softmax(q @ k, 2) @ v, softmax(q @ k, 2)])


def test_attention_of_one_query_packs_nothing(target, rng):
    def feed(keys):
        return {"x0": normal(rng, 3, 1, 20), "x1": normal(rng, 3, keys, 20), "x2": normal(rng, 3, keys, 24)}

    g = Graph()
    q, k, v = map(g.input, feed(9).values(), [None, [3, "keys", 20], [3, "keys", 24]])
    y = g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1]))), v)
    check(g, y, target=target, feeds=[feed(1), feed(131)])
    assert not any("packed" in kernel for kernel in launched_kernels(g.model(y)))
