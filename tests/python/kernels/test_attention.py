"""The attention kernel, in each of its ways, against PyTorch in f64."""

import ml_dtypes
import numpy as np
import pytest
import torch

import ferrule
from devices import GPUS, compile_for, ptx_by_name
from ferrule import ir
from graphs import Graph, assert_close, check, generators_met, launched_kernels, normal

TARGETS = ["cpu", "cpu/tiny", "cpu/tiles=x86-64-v3/tiny", "cpu/tiles=aarch64", *GPUS]
# Queries and keys. Up to four queries leave the lanes to the features.
LENGTHS = [(1, 1), (1, 300), (4, 37), (5, 5), (33, 9), (70, 290)]


def reference(q, k, v, mask=None, begin=None, end=None, sinks=None, soft_cap=0):
    q, k, v = (torch.from_numpy(np.float64(x)) for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT / q.shape[-1] ** 0.5
    scores = soft_cap * (scores / soft_cap).tanh() if soft_cap else scores
    if mask is not None:
        mask = torch.from_numpy(mask if mask.dtype == bool else np.float64(mask))
        scores = scores.masked_fill(~mask, -np.inf) if mask.dtype == torch.bool else scores + mask
    if begin is not None:
        keys = np.arange(k.shape[-2])
        scores = scores.masked_fill(torch.from_numpy((keys < begin) | (keys >= end)), -np.inf)
    if sinks is not None:
        scores = torch.cat([scores, torch.from_numpy(np.float64(sinks)).expand(*scores.shape[:-1], 1)], -1)
    return (scores.softmax(-1).nan_to_num()[..., : k.shape[-2]] @ v).numpy()


def operands(rng, form, queries, keys, dtype, features=(20, 19)):
    heads = 2 if form == "plain" else 6
    shapes = (2, heads, queries, features[0]), (2, 2, keys, features[0]), (2, 2, keys, features[1])
    given = {
        name: rng.standard_normal(shape).astype(dtype) for name, shape in zip("qkv", shapes, strict=True)
    }
    if form == "bias":
        given["mask"] = rng.standard_normal((heads, queries, keys)).astype(dtype)
    if form == "mask":
        given["mask"] = rng.random((2, 1, queries, keys)) < 0.5
    if form in ("window", "sinks"):
        given["end"] = np.arange(queries)[:, None] + np.reshape([keys - queries + 1, -2], (2, 1, 1, 1))
        given = {name: given[name] for name in "qkv"} | {"begin": given["end"] - 40, "end": given["end"]}
    if form == "sinks":
        given["sinks"] = rng.standard_normal((heads, 1, 1)).astype(dtype)
    return given


def check_every_length(rng, form, target, dtype, tolerance, features=(20, 19)):
    sizes = {11: ir.size("queries"), 13: ir.size("keys")}
    example = operands(rng, form, *sizes, dtype, features)
    params = [
        ir.Var(name, ir.TensorType([sizes.get(n, n) for n in x.shape], x.dtype))
        for name, x in example.items()
    ]
    soft_cap = 2.0 if form == "sinks" else 0.0
    flags = {"has_mask": "mask" in example, "has_span": "end" in example, "has_sinks": "sinks" in example}
    function = ir.Function(
        params, ir.OpCall("nn.attention", params, flags | {"zero_if_unseen": True, "soft_cap": soft_cap})
    )
    assert "nn.attention" in str(ir.optimize(ir.Module({"main": function}), "main", target))
    model = compile_for(function, target)
    for lengths in LENGTHS:
        given = operands(rng, form, *lengths, dtype, features)
        assert_close(model.run(given), [reference(**given, soft_cap=soft_cap).astype(dtype)], tolerance)
    return model


@pytest.mark.parametrize("form", ["plain", "bias", "mask", "window", "sinks"])
@pytest.mark.parametrize(("target", "dtype"), [*((t, np.float32) for t in TARGETS), ("cpu", np.float64)])
def test_one_compile_serves_every_length(rng, form, target, dtype):
    check_every_length(rng, form, target, dtype, 2e-5 if dtype == np.float32 else 1e-12)


@pytest.mark.parametrize(
    ("form", "dtype", "features", "machine"),
    [
        ("plain", np.float16, (64, 64), "cuda/tiny"),
        ("bias", ml_dtypes.bfloat16, (24, 40), "cuda"),
        ("mask", np.float16, (128, 128), "cuda"),
        ("window", ml_dtypes.bfloat16, (32, 32), "cuda/tiny"),
        ("sinks", np.float16, (80, 8), "cuda"),
    ],
)
def test_tensor_cores_take_many_queries_in_16_bits(rng, form, dtype, features, machine):
    model = check_every_length(rng, form, machine, dtype, 2 * float(ml_dtypes.finfo(dtype).eps), features)
    kernels = [ptx for name, ptx in ptx_by_name(model).items() if name.endswith("x64")]
    assert kernels
    assert all(b"mma.sync" in ptx and b"cp.async" in ptx for ptx in kernels)


@pytest.mark.parametrize(("queries", "keys"), LENGTHS)
def test_fixed_lengths(rng, queries, keys):
    g, given = Graph(opset=23), operands(rng, "bias", queries, keys, np.float32)
    y = g.Attention(*map(g.input, given.values()))
    assert ("attention", "f32") in generators_met(g.model(y))
    check(g, y, want=lambda *x: [np.float32(reference(*x))])


def test_scores_that_grow_from_tile_to_tile_do_not_overflow():
    q, k = (
        np.ones((1, 1, 40, 4), np.float32),
        np.linspace(-900, 900, 4000, dtype=np.float32).reshape(1, 1, -1, 4),
    )
    for queries in (q, q[:, :, :1]):
        g = Graph(opset=23)
        check(g, g.Attention(g.input(queries), g.input(k), g.input(np.cos(k))), tolerance=1e-4)


def written_out(g, q, k, v, hide):
    scores = g.Div(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 4.0)
    return g.MatMul(g.Softmax(hide(scores), axis=-1), v)


def triangle(g, x, fill):
    side = g.Gather(g.Shape(x), np.int64([2, 2]))
    return g.Trilu(g.Expand(np.float32(fill), side), np.int64(1))


HIDING = {
    "nothing": lambda g, x: lambda scores: scores,
    "a bias": lambda g, x: lambda scores: g.Add(g.ReduceMax(x, [3]), scores),
    "a choice": lambda g, x: lambda scores: g.Where(g.Less(g.ReduceMax(x, [3]), 1.5), -1e4, scores),
    "a cap": lambda g, x: lambda scores: g.Mul(g.Tanh(g.Div(scores, 3.0)), 3.0),
    "a triangle of -inf": lambda g, x: lambda scores: g.Add(scores, triangle(g, x, -np.inf)),
    "a triangle of the lowest float": lambda g, x: lambda scores: g.Add(scores, triangle(g, x, -3.4e38)),
    "a triangle of -2": lambda g, x: lambda scores: g.Add(scores, triangle(g, x, -2)),
}


@pytest.mark.parametrize("how", HIDING)
def test_attention_that_is_written_out_is_recognised(rng, how):
    g = Graph()
    x = g.input(normal(rng, 2, 3, 50, 16), [2, 3, "n", 16])
    y = written_out(g, x, g.Neg(x), g.Abs(x), HIDING[how](g, x))
    (kernel,) = (text for text in launched_kernels(g.model(y)) if "nn.attention" in text)
    assert ("has_span=true" in kernel) == (how in ("a triangle of -inf", "a triangle of the lowest float"))
    check(g, y, feeds=[{"x0": normal(rng, 2, 3, 2, 16)}])


@pytest.mark.parametrize("is_written_out", [False, True])
def test_heads_that_are_repeated_for_a_group_are_read_where_they_lie(backend, rng, is_written_out):
    g = Graph(opset=23)
    q, *cached = (g.input(normal(rng, 2, heads, 9, 16), [2, heads, "n", 16]) for heads in (6, 2, 2))
    k, v = (g.Reshape(g.Expand(g.Unsqueeze(x, [2]), [1, 1, 3, 1, 1]), [2, 6, -1, 16]) for x in cached)
    y = written_out(g, q, k, v, lambda scores: scores) if is_written_out else g.Attention(q, k, v)
    (kernel,) = launched_kernels(g.model(y), backend)
    assert "broadcast" not in kernel
    check(g, y, target=backend)


@pytest.mark.parametrize(("factor", "kernels"), [(0.35, 1), (1e-20, 2)])
def test_an_ordinary_factor_of_the_keys_joins_the_scale(rng, factor, kernels):
    g = Graph()
    q, k, v = (g.input(normal(rng, 2, 3, 9, 16) / np.float32(size)) for size in (factor, factor, 1))
    scores = g.MatMul(q, g.Mul(g.Transpose(k, perm=[0, 1, 3, 2]), factor))
    y = g.MatMul(g.Softmax(g.Mul(scores, factor)), v)
    assert len(launched_kernels(g.model(y))) == kernels
    check(g, y)


def test_what_the_layer_cannot_say_is_still_one_kernel(rng):
    g = Graph()
    x = g.input(normal(rng, 2, 3, 50, 16))
    y = written_out(g, x, x, x, g.Sin)
    assert ("softmax_chain", "f32") in generators_met(g.model(y))
    check(g, y)


def test_causal_attention_needs_memory_only_in_proportion_to_its_length(rng):
    g, x = Graph(opset=23), normal(rng, 1, 1, 200_000, 1)
    y = g.Attention(*[g.input(x)] * 3, is_causal=1, left_window_size=2)
    rows = np.lib.stride_tricks.sliding_window_view(x.ravel(), 3)
    want = (torch.from_numpy(rows * rows[:, 2:]).softmax(1).numpy() * rows).sum(1)
    # The scores would take 160 GB, and the masked tiles minutes.
    g.opset = 25
    assert_close([ferrule.compile(g.model(y))(x).ravel()[2:]], [want])
