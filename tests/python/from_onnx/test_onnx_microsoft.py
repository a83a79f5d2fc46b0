"""The operators of ONNX Runtime's own domain, checked against it."""

import ml_dtypes
import numpy as np
import pytest

import ferrule
from graphs import Graph, check, normal, run_peer


def add(g, op, *operands, **attributes):
    return getattr(g, op)(*operands, domain="com.microsoft", **attributes)


def levels(rng, *shape, dtype=np.uint8):
    # Small signed weights keep ONNX Runtime's 16-bit sums from saturating on older CPUs.
    return rng.integers(*((0, 256) if dtype == np.uint8 else (-63, 64)), shape).astype(dtype)


def tokens(g, rng, width):
    return g.input(normal(rng, 2, 5, width), ["batch", "length", width])


@pytest.mark.parametrize(
    ("op", "biases"), [("Gelu", 0), ("FastGelu", 0), ("FastGelu", 1), ("BiasGelu", 1), ("QuickGelu", 0)]
)
def test_activation(rng, op, biases):
    g = Graph()
    check(g, add(g, op, tokens(g, rng, 8), *normal(rng, biases, 8)))


@pytest.mark.parametrize(
    ("op", "vectors"),
    [("SkipLayerNormalization", 1), ("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)],
)
def test_norm_of_a_sum(rng, op, vectors):
    g = Graph()
    y, _, _, total = add(
        g, op, tokens(g, rng, 8), tokens(g, rng, 8), *normal(rng, vectors, 8), epsilon=1e-3, outputs=4
    )
    check(g, y, total, g.SimplifiedLayerNormalization(y, normal(rng, 8)))


def test_embedding(rng):
    g = Graph()
    words, segments = (
        g.input(rng.integers(n, size=(2, 5), dtype=np.int32), ["batch", "length"]) for n in (9, 2)
    )
    mask = g.input(np.int32([[1] * 5, [1, 1, 0, 0, 0]]), ["batch", "length"])
    tables = normal(rng, 9, 8), normal(rng, 7, 8), normal(rng, 2, 8), *normal(rng, 2, 8)
    check(g, *add(g, "EmbedLayerNormalization", words, segments, *tables, mask, outputs=3))


def test_image_blocks_that_the_peer_has_only_for_gpus(rng):
    import torch

    g, (gamma, beta, bias) = Graph(), normal(rng, 3, 6)
    x, skip = g.input(normal(rng, 2, 3, 4, 6)), g.input(normal(rng, 2, 6))
    weights = normal(rng, 6, 1, 2, 6)
    y, total = add(
        g, "SkipGroupNorm", x, gamma, beta, skip, bias, groups=3, activation=1, epsilon=1e-5, outputs=2
    )
    plain = add(g, "GroupNorm", total, gamma, beta, groups=2, activation=0, epsilon=1e-5)
    gated = add(g, "BiasSplitGelu", add(g, "NhwcConv", add(g, "BiasAdd", y, bias, plain), weights), bias)

    def reference(x, skip):
        f, t = torch.nn.functional, torch.from_numpy
        total = t(x + skip[:, None, None] + bias).permute(0, 3, 1, 2)
        both = f.silu(f.group_norm(total, 3, t(gamma), t(beta))) + f.group_norm(
            total, 2, t(gamma), t(beta) + t(bias)
        )
        left, right = f.conv2d(both, t(weights).permute(0, 3, 1, 2), t(bias)).permute(0, 2, 3, 1).chunk(2, -1)
        return [(left * f.gelu(right)).numpy()]

    check(g, gated, want=reference)


def test_products_with_their_neighbours(rng):
    g = Graph()
    a, b, image = (
        g.input(normal(rng, 4, 2, 3)),
        g.input(normal(rng, 2, 5, 4)),
        g.input(normal(rng, 1, 3, 6, 6)),
    )
    check(
        g,
        add(g, "FusedMatMul", a, normal(rng, 4, 5, 2), transA=1, transB=1, alpha=0.5),
        add(g, "FusedMatMul", b, normal(rng, 4, 5, 3), transBatchA=1, transBatchB=1),
        add(
            g,
            "FusedGemm",
            g.Flatten(a),
            normal(rng, 6, 5),
            normal(rng, 5),
            activation="LeakyRelu",
            activation_alpha=0.2,
        ),
        add(
            g,
            "FusedConv",
            image,
            normal(rng, 4, 3, 3, 3),
            normal(rng, 4),
            normal(rng, 1, 4, 4, 4),
            activation="Clip",
            activation_params=[0.0, 2.0],
        ),
    )


MASKS = {
    "none": None,
    "lengths": np.int32([5, 3]),
    "ends and starts": np.int32([5, 4, 1, 0]),
    "keys": np.int32([[1, 1, 1, 1, 0], [1, 0, 1, 0, 0]]),
    "pairs": np.tril(np.ones((2, 5, 5), np.int32)),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention(rng, mask):
    g = Graph()
    x, bias = tokens(g, rng, 8), g.input(normal(rng, 1, 2, 5, 5))
    mask = "" if MASKS[mask] is None else g.input(MASKS[mask])
    check(
        g,
        add(
            g,
            "Attention",
            x,
            normal(rng, 8, 20) / 3,
            normal(rng, 20),
            mask,
            "",
            bias,
            num_heads=2,
            qkv_hidden_sizes=[4, 4, 12],
        ),
    )


def test_attention_with_a_past(rng):
    g = Graph()
    x, past = tokens(g, rng, 8), g.input(normal(rng, 2, 2, 2, 3, 4), [2, "batch", 2, "past", 4])
    check(
        g,
        *add(
            g,
            "Attention",
            x,
            normal(rng, 8, 24) / 3,
            normal(rng, 24),
            "",
            past,
            num_heads=2,
            unidirectional=1,
            outputs=2,
        ),
    )


@pytest.mark.parametrize("mask", ["none", "lengths", "keys"])
def test_multi_head_attention(rng, mask):
    g = Graph()
    mask = "" if MASKS[mask] is None else g.input(MASKS[mask])
    qkv = [g.input(normal(rng, 2, 3, 8)), tokens(g, rng, 8), tokens(g, rng, 12)]
    check(
        g,
        add(
            g,
            "MultiHeadAttention",
            *qkv,
            normal(rng, 28),
            mask,
            normal(rng, 2, 1, 3, 5),
            num_heads=2,
            scale=0.3,
        ),
    )


def test_multi_head_attention_with_caches(rng):
    g = Graph()
    qkv, past = [tokens(g, rng, 8) for _ in range(3)], [g.input(normal(rng, 2, 2, 3, 4)) for _ in range(2)]
    causal = add(g, "MultiHeadAttention", *qkv, "", "", "", *past, num_heads=2, unidirectional=1, outputs=3)
    check(g, *causal, add(g, "MultiHeadAttention", qkv[0], *past, num_heads=2))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.int64([2]), np.arange(10).reshape(2, 5)])
def test_rotary_embedding(rng, interleaved, positions):
    g = Graph()
    x, positions = tokens(g, rng, 16), g.input(positions)
    whole = add(g, "RotaryEmbedding", x, positions, *normal(rng, 2, 12, 4), interleaved=interleaved)
    part = add(
        g, "RotaryEmbedding", x, positions, *normal(rng, 2, 12, 2), num_heads=2, rotary_embedding_dim=4
    )
    check(g, whole, part)


@pytest.mark.parametrize(
    "attributes", [{}, {"do_rotary": 1}, {"local_window_size": 2, "softcap": 1.5}, {"smooth_softmax": 1}]
)
@pytest.mark.parametrize("is_packed", [False, True])
def test_group_query_attention(rng, attributes, is_packed):
    def call(count, past, lengths):
        qkv = [normal(rng, len(lengths), count, width) for width in ([128] if is_packed else [64, 32, 32])]
        caches = normal(rng, 2, len(lengths), 2, past, 16)
        return [*qkv, *caches, np.int32(lengths) - 1, np.array(max(lengths), np.int32)]

    g = Graph()
    inputs = [
        g.input(x, [x.shape[-1] if i == x.ndim - 1 > 0 else None for i in range(x.ndim)])
        for x in call(4, 0, [4, 4])
    ]
    operands = [inputs[0], "", "", *inputs[1:]] if is_packed else inputs
    tables = normal(rng, 2, 20, 8) if "do_rotary" in attributes else []
    outputs = add(
        g, "GroupQueryAttention", *operands, *tables, num_heads=4, kv_num_heads=2, outputs=3, **attributes
    )
    later = [call(1, 6, [7, 4]), call(3, 5, [8])]
    check(g, *outputs, feeds=[dict(zip(inputs, arrays, strict=True)) for arrays in later])


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_matmul_with_packed_weights(rng, bits, has_zeros):
    g = Graph()
    zeros = levels(rng, 6, -(-3 * bits // 8)) if has_zeros else ""
    weights = levels(rng, 6, 3, 2 * bits), normal(rng, 6, 3), zeros, "", normal(rng, 6)
    check(g, add(g, "MatMulNBits", tokens(g, rng, 40), *weights, K=40, N=6, bits=bits, block_size=16))


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.int4])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_from_packed_weights(rng, dtype, has_zeros):
    g, per_byte = Graph(opset=21), 2 if dtype == np.uint8 else 1
    table, zeros = (levels(rng, 7, width // per_byte).astype(dtype) for width in (32, 2))
    indices = g.input(np.int64([[0, 6], [-1, 3]]))
    check(
        g,
        add(
            g, "GatherBlockQuantized", table, indices, normal(rng, 7, 2), *[zeros][:has_zeros], block_size=16
        ),
    )


def test_integer_products_that_give_floats(rng):
    g = Graph()
    x, a = tokens(g, rng, 8), g.input(levels(rng, 2, 5, 8))
    b, scales, zeros = (
        levels(rng, 8, 24, dtype=np.int8),
        np.abs(normal(rng, 24)) / 99,
        levels(rng, 24, dtype=np.int8),
    )
    check(
        g,
        add(g, "DynamicQuantizeMatMul", x, b, scales, zeros, normal(rng, 24)),
        add(g, "MatMulIntegerToFloat", a, b, 0.1, scales, np.uint8(9), zeros),
        add(
            g,
            "QGemm",
            g.Flatten(a, axis=2),
            0.1,
            np.uint8(9),
            b,
            scales,
            zeros,
            np.arange(24, dtype=np.int32),
            alpha=2.0,
        ),
        add(
            g,
            "QAttention",
            a,
            b,
            normal(rng, 24),
            0.004,
            scales,
            MASKS["lengths"],
            np.uint8(128),
            zeros,
            num_heads=2,
        ),
    )


def test_operators_on_levels(rng):
    g = Graph()
    a, b = (
        [g.input(levels(rng, 2, 3, 4, 6)), scale, np.uint8(zero)]
        for scale, zero in ((0.031, 120), (0.017, 9))
    )
    result = 0.043, np.uint8(70)
    outputs = [
        add(g, "QLinearAdd", *a, *b, *result),
        add(g, "QLinearMul", *a, *b, *result),
        add(g, "QLinearSigmoid", *a, *result),
        add(g, "QLinearLeakyRelu", *a, *result, alpha=0.3),
        add(g, "QLinearConcat", *result, *a, *b, axis=1),
        add(g, "QLinearWhere", levels(rng, 6) < 128, *a, *b, *result),
        add(g, "QLinearAveragePool", *a, *result, kernel_shape=[2, 2]),
        add(g, "QLinearGlobalAveragePool", *a, *result, channels_last=1),
        add(g, "QLinearSoftmax", *a, 1 / 256, np.uint8(0), opset=13),
    ]
    model = g.model(*outputs)
    for got, want in zip(ferrule.compile(model).run(g.feeds), run_peer(model, g.feeds), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        # The order of the roundings is not specified, so a near tie may go either way.
        assert np.abs(got - want.astype(int)).max() <= 1
        assert np.mean(got != want) < 0.02


@pytest.mark.parametrize("lengths", [None, [6, 6], [2, 5]])
@pytest.mark.parametrize("outputs", [slice(3), slice(1, 3)])
def test_lstm_that_quantises_its_activations(rng, lengths, outputs):
    g, scale = Graph(), [np.float32([1 / 64, 1 / 50]), np.int8([0, 0])]
    x, lengths = g.input(normal(rng, 6, 2, 4)), g.input(np.int32(lengths)) if lengths else ""
    weights = levels(rng, 2, 4, 12, dtype=np.int8), levels(rng, 2, 3, 12, dtype=np.int8), normal(rng, 2, 24)
    operands = x, *weights, lengths, *normal(rng, 2, 2, 2, 3), "", *scale, *scale
    results = add(g, "DynamicQuantizeLSTM", *operands, hidden_size=3, direction="bidirectional", outputs=3)
    if outputs.start:
        g.nodes[-1].output[0] = ""
    check(g, *results[outputs])


def test_a_form_that_is_not_supported_is_named(rng):
    g = Graph()
    model = g.model(
        add(g, "Attention", tokens(g, rng, 8), normal(rng, 8, 24), num_heads=2, past_present_share_buffer=1)
    )
    with pytest.raises(ferrule.UnsupportedError, match="past_present_share_buffer"):
        ferrule.compile(model)
