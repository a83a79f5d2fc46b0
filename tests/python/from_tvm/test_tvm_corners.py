"""Where TVM's operators differ from other libraries', or between its own generations."""

import numpy as np
import pytest
import torch
from torch.nn import functional as nn

import ferrule
from ferrule import tvm
from ferrule.tvm import relax, relay, te, topi


def in_relay(call, *arrays):
    params = [relay.var(f"x{i}", shape=x.shape, dtype=x.dtype) for i, x in enumerate(arrays)]
    return relay.create_executor("graph").evaluate(relay.Function(params, call(*params)))(*arrays).numpy()


def in_relax(call, *arrays, pipeline="default"):
    builder = relax.BlockBuilder()
    params = [relax.Var(f"x{i}", relax.TensorType(x.shape, x.dtype)) for i, x in enumerate(arrays)]
    with builder.function("main", params):
        builder.emit_func_output(builder.emit(call(*params)))
    executable = relax.build(builder.get(), "llvm", relax_pipeline=pipeline)
    return relax.VirtualMachine(executable, tvm.cpu())["main"](*arrays).numpy()


def in_emit_te(call, *arrays):
    return in_relax(lambda *params: relax.BlockBuilder.current().call_te(call, *params), *arrays)


def in_topi(call, *arrays):
    inputs = [te.placeholder(x.shape, x.dtype) for x in arrays]
    output = call(*inputs)
    result = tvm.nd.empty(output.shape, output.dtype)
    tvm.build(te.create_schedule(output.op), [*inputs, output])(*map(tvm.nd.array, arrays), result)
    return result.numpy()


def check(got, want):
    np.testing.assert_allclose(got, np.asarray(want), rtol=1e-5, atol=1e-6, strict=True)


# ---- Pools ----

LOWEST = np.finfo("float32").min


@pytest.mark.parametrize(
    ("kind", "counts_padding", "data", "expected"),
    [
        # With one of padding and windows of two: (pad, 2), (4, 6), (8, 10), and (pad) beyond the data.
        ("max", False, [2, 4, 6, 8, 10], [2, 6, 10, LOWEST]),
        ("avg", False, [2, 4, 6, 8, 10], [2, 5, 9, 0]),
        ("avg", True, [2, 4, 6, 8, 10], [1, 5, 9, 0]),
    ],
)
def test_ceil_mode_by_generation(kind, counts_padding, data, expected):
    x, expected = np.float32([[data]]), np.float32([[expected]])
    how = {"padding": 1, "ceil_mode": True} | ({"count_include_pad": True} if counts_padding else {})

    def through_topi(x):
        return topi.nn.pool1d(x, [2], [2], [1], [1, 1], kind, True, "NCW", counts_padding)

    check(in_relay(lambda x: getattr(relay.nn, f"{kind}_pool1d")(x, 2, 2, **how), x), expected)
    check(in_topi(through_topi, x), expected)
    how["count_include_pad"] = counts_padding
    check(in_relax(lambda x: getattr(relax.op.nn, f"{kind}_pool1d")(x, 2, 2, **how), x), expected[..., :3])
    check(in_emit_te(through_topi, x), expected[..., :3])


@pytest.mark.parametrize(
    ("args", "keywords", "meaning"),
    [
        ([(0, 1)], {}, {"padding": (0, 1)}),
        ([(1, 1, 1, 1)], {"ceil_mode": True}, {"padding": 1, "ceil_mode": True}),
        ([(1, 1), "NCHW"], {}, {"padding": 1}),
        ([(1, 1), "NCHW", True], {}, {"padding": 1, "ceil_mode": True}),
        ([(2, 2), (1, 1)], {}, {"dilation": 2, "padding": 1}),
        ([(2, 2)], {"padding": 1}, {"dilation": 2, "padding": 1}),
        ([(3, 1)], {}, {"dilation": (3, 1)}),
    ],
)
def test_a_pools_fourth_argument(args, keywords, meaning, rng):
    x = rng.standard_normal((1, 2, 8, 8), np.float32)
    got = in_relay(lambda x: relay.nn.max_pool2d(x, (3, 3), (2, 2), *args, **keywords), x)
    check(got, nn.max_pool2d(torch.from_numpy(x), 3, 2, **meaning))


def test_a_fourth_argument_that_could_be_either_is_refused():
    with pytest.raises(tvm.TVMError, match="give it as padding= or as dilation="):
        relay.nn.avg_pool2d(relay.var("x"), (3, 3), (2, 2), (1, 1))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
@pytest.mark.parametrize("size", [(2, 3), (1, 4), (1, 1)])
def test_an_integer_mean_rounds_once(dtype, size, rng):
    x = rng.integers(-120, 120, (1, 3, 17, 19)).astype(dtype)
    exact = nn.adaptive_avg_pool2d(torch.from_numpy(x).double(), size).numpy()
    check(in_relay(lambda x: relay.nn.adaptive_avg_pool2d(x, size), x), exact.round(9).astype(dtype))


# ---- TOPI's dtypes ----


@pytest.mark.parametrize(
    ("call", "groups", "dtype"),
    [
        (lambda x, w: topi.nn.conv2d_nhwc(x, w, 1, 0, 1), 1, "float32"),
        (lambda x, w: topi.nn.conv2d(x, w, 1, 0, 1, "NHWC", "int32"), 1, "int32"),
        (lambda x, w: topi.nn.depthwise_conv2d_nhwc(x, w, 1, 0, 1, "HWIO", "int32"), 2, "int32"),
        (
            lambda x, w: topi.nn.depthwise_conv2d_nhwc(x, topi.transpose(w, (0, 1, 3, 2)), 1, 0, 1, "int32"),
            2,
            "int32",
        ),
    ],
)
def test_the_dtype_of_a_convolution(call, groups, dtype, rng):
    x, w = (rng.integers(-99, 99, shape, "int8") for shape in ((1, 4, 4, 2), (2, 2, 2 // groups, 2)))
    image, weight = torch.from_numpy(x).permute(0, 3, 1, 2), torch.from_numpy(w).permute(3, 2, 0, 1)
    want = nn.conv2d(image.double(), weight.double(), groups=groups).permute(0, 2, 3, 1)
    check(in_topi(call, x, w), want.numpy().astype(dtype))


def test_products_keep_the_wider_dtype(rng):
    a, b = rng.integers(-99, 99, (2, 1, 4, 4), "int8")
    want = a[0].astype("int32") @ b[0]
    check(in_topi(topi.matmul, a[0], b[0].astype("int32")), want)
    check(topi.testing.batch_matmul(a, b, "int32", False, False), want[None])


def test_a_resize_converts_after_it_interpolates():
    x = np.float32([[[[0.9, 2.9]]]])
    got = in_topi(lambda x: topi.image.resize2d(x, [0.0] * 4, (1, 4), out_dtype="int32"), x)
    check(got, nn.interpolate(torch.from_numpy(x), (1, 4), mode="bilinear").int())
    got = in_topi(lambda x: topi.image.resize2d(x, [0.0] * 4, (1, 4), out_dtype="float32"), np.uint8(x))
    check(got, np.float32([[[[0, 0.5, 1.5, 2]]]]))


def test_signed_and_unsigned_scalars_mix_as_in_c():
    x = np.uint32([0, 5])
    check(in_topi(lambda x: te.compute((2,), lambda i: (x[i] - 1) >> 28), x), (x - np.uint32(1)) >> 28)
    check(in_topi(lambda x: te.compute((2,), lambda i: x[i] + -1), x), x - np.uint32(1))


# ---- Rounding ----


def test_a_half_by_generation():
    x = np.float32([-2.5, -0.5, 0.5, 1.5])
    for call in (topi.round, lambda x: te.compute(x.shape, lambda i: te.round(x[i]))):
        check(in_topi(call, x), np.float32([-3, -1, 1, 2]))
        check(in_emit_te(call, x), x.round())

    def resize(module):
        how = {"coordinate_transformation_mode": "align_corners", "rounding_method": "round"}
        return lambda x: module.image.resize2d(x, (1, 5), method="nearest_neighbor", **how)

    image = np.float32([[[[0, 1, 2]]]])
    assert in_relay(resize(relay), image).ravel().tolist() == [0, 1, 1, 2, 2]
    assert in_relax(resize(relax.op), image).ravel().tolist() == [0, 0, 1, 2, 2]


def test_the_nearest_pixel_is_exact():
    x, size = relay.var("x", shape=(1, 1, relay.Any())), relay.var("size", shape=(1,), dtype="int64")
    resized = relay.image.resize1d(x, size, None, "NCW", "nearest_neighbor", "asymmetric")
    resize = relay.create_executor("vm").evaluate(relay.Function([x, size], resized))
    for old in range(1, 40):
        for new in range(1, 80):
            got = resize(np.arange(old, dtype="float32")[None, None], np.int64([new])).numpy()
            assert got.ravel().tolist() == [i * old // new for i in range(new)]


def test_hypot_does_not_overflow():
    x, y = np.float32([[3e30, 3e-30, 0, np.inf, -3], [4e30, 4e-30, 0, np.inf, 4]])
    got = in_topi(lambda x, y: te.compute(x.shape, lambda i: tvm.tir.hypot(x[i], y[i])), x, y)
    np.testing.assert_allclose(got, np.hypot(x, y), rtol=1e-6)


# ---- Others ----


def test_an_empty_list_of_axes(rng):
    x = rng.standard_normal((2, 3), np.float32)
    check(in_relay(lambda x: relay.sum(x, []), x), x.sum())
    check(in_topi(lambda x: topi.sum(x, []), x), x)


def test_any_negative_size_takes_the_rest(rng):
    x = rng.standard_normal((3, 5), np.float32)
    check(in_relay(lambda x: relay.strided_slice(x, [1, 1], [-1, -2], slice_mode="size"), x), x[1:, 1:])


def test_a_scattered_mean_halves_at_each_update(rng):
    x, updates = rng.standard_normal((2, 4, 3), np.float32)
    places, want = rng.integers(-2, 2, (4, 3)), x.copy()
    for (i, j), place in np.ndenumerate(places):
        want[place, j] = (want[place, j] + updates[i, j]) / 2
    check(in_relay(lambda *x: relay.scatter_elements(*x, 0, "mean"), x, places, updates), want)


def test_cross_entropy_divides_by_the_batch_alone(rng):
    x, y = rng.standard_normal((2, 3, 4, 5), np.float32)
    check(in_relax(relax.op.nn.cross_entropy_with_logits, x, y), -(x * y).sum() / np.float32(3))


def test_a_causal_mask_with_more_queries_than_keys(rng):
    q, k = rng.standard_normal((1, 5, 1, 4), np.float32), rng.standard_normal((1, 4, 1, 4), np.float32)
    heads = [torch.from_numpy(x).transpose(1, 2) for x in (q, k, k)]
    want = nn.scaled_dot_product_attention(*heads, torch.ones(5, 4, dtype=bool).tril(1)).transpose(1, 2)
    check(in_relax(lambda q, k: relax.op.nn.attention(q, k, k, causal_mask="BottomRight"), q, k), want)


@pytest.mark.parametrize("is_decomposed", [False, True])
def test_a_batch_norm_trains_until_it_is_decomposed(is_decomposed, rng):
    x, parts = rng.standard_normal((4, 3), np.float32), rng.uniform(1, 2, (4, 3)).astype("float32")
    pipeline = relax.transform.DecomposeOpsForInference() if is_decomposed else "default"
    got = in_relax(lambda *x: relax.op.nn.batch_norm(*x, 1)[0], x, *parts, pipeline=pipeline)
    gamma, beta, mean, variance = torch.tensor(parts)
    check(got, nn.batch_norm(torch.from_numpy(x), mean, variance, gamma, beta, training=not is_decomposed))


def test_the_reference_softmax_takes_axis_one(rng):
    x = rng.standard_normal((2, 3, 4), np.float32)
    check(topi.testing.softmax_python(x), torch.from_numpy(x).softmax(1))


def test_stated_sizes_are_checked():
    x, w = np.ones((1, 2, 3, 3), "float32"), np.ones((4, 2, 1, 1), "float32")
    with pytest.raises(ferrule.Error, match="channels is 5, but the weight makes 4"):
        in_relay(lambda x, w: relay.nn.conv2d(x, w, channels=5), x, w)
    with pytest.raises(ferrule.Error, match=r"the result must have shape \[3, 5\]"):
        in_relay(lambda x: relay.nn.matmul(x, x, units=5), x[0, 0])
