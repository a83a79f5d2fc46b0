"""16-bit floats stay in f32 from one operator to the next, unless a cast asks for rounding."""

import ml_dtypes
import numpy as np
import pytest
import torch
from onnx import helper

import ferrule
from ferrule import ir, ops
from graphs import Graph, assert_close, check

# Its sum of squares is beyond f16, and its norm is exactly 1.
LARGE = np.full((2, 512), 19, np.float16)
HALVES = [np.float16, ml_dtypes.bfloat16]


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def test_a_written_out_norm_does_not_overflow(backend):
    g = Graph()
    x = g.input(LARGE, ["n", "c"])
    y = g.Div(x, g.Sqrt(g.Div(g.ReduceSum(g.Mul(x, x), [1]), np.float16(512))))
    check(g, y, target=backend, tolerance=0)


def test_the_norm_in_the_language():
    x = ir.Var("x", ir.TensorType(LARGE.shape, "float16"))
    norm = x / ops.sqrt(ops.sum(x * x, axis=1, keepdims=True) / 512)
    assert (ferrule.compile(ir.Function([x], norm))(LARGE) == 1).all()


def test_the_norm_in_pytorch():
    class Norm(torch.nn.Module):
        def forward(self, x):
            return x / ((x * x).sum(1, keepdim=True) / 512).sqrt()

    x = torch.from_numpy(LARGE)
    assert (ferrule.compile(Norm(), example_inputs=x)(x) == 1).all()


def test_the_norm_in_tensorflow():
    import tensorflow as tf  # The GPU tests of this file run without it.

    @tf.function(input_signature=[tf.TensorSpec(LARGE.shape, tf.float16)])
    def norm(x):
        return x / tf.sqrt(tf.reduce_sum(x * x, 1, keepdims=True) / 512)

    assert (ferrule.compile(norm)(LARGE) == 1).all()


@pytest.mark.parametrize("op", ["MatMul", "Gemm", "Conv", "CumSum"])
def test_layers_hand_on_what_would_overflow(op):
    g, ones = Graph(), np.ones((512, 8), np.float16)
    x = g.input(LARGE * np.float16(10))
    total = {
        "MatMul": lambda: g.MatMul(x, ones),
        "Gemm": lambda: g.Gemm(x, ones, ones[0]),
        "Conv": lambda: g.Conv(g.Reshape(x, [2, 512, 1]), ones.reshape(8, 512, 1), ones[0]),
        "CumSum": lambda: g.CumSum(x, 1),
    }[op]()
    moved = g.Concat(g.Transpose(total), g.Transpose(total), axis=0)
    (want,) = ferrule.compile(g.model(total)).run(g.feeds)
    assert np.isinf(want).any()
    assert np.isfinite(ferrule.compile(g.model(g.Div(moved, np.float16(512))))(*g.feeds.values())).all()


@pytest.mark.parametrize("dtype", HALVES)
def test_small_terms_are_not_lost_between_operators(backend, rng, dtype):
    g, x = Graph(), rng.uniform(1, 2, 100).astype(dtype)
    big = np.array(4096, dtype)
    check(g, g.Sub(g.Add(g.input(x), big), big), target=backend, want=lambda x: [x], tolerance=2**-11)


@pytest.mark.parametrize("dtype", HALVES)
def test_an_explicit_cast_rounds(backend, rng, dtype):
    g, x = Graph(), rng.uniform(-7e4, 7e4, 100).astype(np.float32)
    narrow = g.Cast(g.input(x), to=code_of(dtype))
    outputs = g.Cast(narrow, to=code_of(np.float32)), g.Mul(narrow, np.array(0.5, dtype))
    with np.errstate(over="ignore"):
        rounded = x.astype(dtype)
    want = [rounded.astype(np.float32), rounded * dtype(0.5)]
    check(g, *outputs, target=backend, want=lambda x: want, tolerance=0)


def test_an_explicit_cast_rounds_in_pytorch():
    class Rounded(torch.nn.Module):
        def forward(self, x):
            return x.half().float() - x, torch.empty_like(x, dtype=torch.bfloat16).copy_(x).float() - x

    x = torch.linspace(0, 1, 99)
    assert_close(ferrule.compile(Rounded(), example_inputs=x)(x), Rounded()(x), 0)


def test_constants_are_worked_out_in_the_same_way():
    g = Graph()
    three_hundred = np.float16([300])
    y = g.Mul(g.input(np.float16([2])), g.Sqrt(g.Mul(three_hundred, three_hundred)))
    check(g, y, want=lambda x: [np.float16([600])], tolerance=0)


def test_a_loop_does_not_round_what_it_accumulates(backend):
    # From 2,048 on, adding 1 to an f16 changes nothing.
    program = """ferrule 1
    fn @main(%start: f16[3], %steps: i64[]) {
      %count = fn(%i: i64[], %total: f16[3]) {
        return if lt(%i, %steps) { %count(add(%i, 1), add(%total, 1)) } else { %total }
      }
      return %count(0, %start)
    }"""
    model = ferrule.compile(ir.parse(program), target=backend)
    assert (model(np.full(3, 2048, np.float16), 100) == 2148).all()
