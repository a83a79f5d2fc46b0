"""Relay's `qnn`, beside exact fractions and PyTorch's integers."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch

from ferrule.tvm import relay
from ferrule.tvm.relay import qnn

c, HALF = relay.const, Fraction(1, 2)


def run(call, *arrays):
    params = [relay.var("x", shape=x.shape, dtype=x.dtype) for x in arrays]
    return relay.create_executor("graph").evaluate(relay.Function(params, call(*params)))(*arrays).numpy()


def same(got, want, dtype):
    limits = np.iinfo(dtype)
    np.testing.assert_array_equal(got, np.clip(want, limits.min, limits.max).astype(dtype), strict=True)


def upward(x):
    return math.floor(x + HALF)


def away(x):
    return upward(x) if x >= 0 else -upward(-x)


@pytest.mark.parametrize(("rounding", "rounded"), [("UPWARD", upward), ("TONEAREST", away)])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
def test_requantize_by_channel(rounding, rounded, dtype):
    scales = np.float32([0.5, 0.375, 3, 2**-70, 2**40])
    x = np.int32([*range(-40, 41), -(2**31) + 1, 2**31 - 1])[:, None].repeat(5, 1)
    got = run(lambda x: qnn.requantize(x, c(scales), c(1), c(2.0), c(7), 1, rounding, out_dtype=dtype), x)
    want = [[rounded((int(n) - 1) * Fraction(float(s)) / 2) + 7 for s in scales] for n in x[:, 0]]
    same(got, np.array(want, object), dtype)


def test_to_levels_and_back():
    x, scales = np.float32([[-999, -2.5, 0.5], [1.5, 2.4, 999]]), np.float32([1, 0.5])
    levels = run(lambda x: qnn.quantize(x, c(scales), c(10), 0, "uint8"), x)
    same(levels, [[0, 7, 11], [13, 15, 255]], "uint8")
    back = run(lambda x: qnn.dequantize(x, c(scales), c(10), 0), levels)
    assert back.tolist() == [[-10, -3, 1], [1.5, 2.5, 122.5]]


def test_elementwise(rng):
    a, b = rng.integers(-128, 128, (2, 50), np.int8)
    scales = [c(0.5), c(3), c(0.25), c(-2), c(0.5), c(1)]
    x, y = a.astype(int) - 3, np.array([Fraction(int(n) + 2, 2) for n in b])
    rounded = np.vectorize(upward)
    same(run(lambda a, b: qnn.add(a, b, *scales), a, b), x + rounded(y) + 1, "int8")
    same(run(lambda a, b: qnn.subtract(a, b, *scales), a, b), x - rounded(y) + 1, "int8")
    same(run(lambda a, b: qnn.mul(a, b, *scales), a, b), rounded(x * y / 2) + 1, "int8")
    joined = run(lambda *both: qnn.concatenate(both, scales[:4:2], scales[1:4:2], *scales[4:], 0), a, b)
    same(joined, np.concatenate([x, rounded(y)]) + 1, "int8")


def test_products(rng):
    x, w = rng.integers(0, 256, (2, 4, 6, 6), np.uint8), rng.integers(-128, 128, (6, 2, 3, 3), np.int8)
    zeros, ones = np.arange(6, dtype="int32"), [c(1.0), c(1.0)]
    steps, weights = x.astype(int) - 9, w - zeros[:, None, None, None].astype(int)
    got = run(lambda x: qnn.conv2d(x, c(w), c(9), c(zeros), *ones, 3, 6, padding=1, groups=2), x)
    same(got, torch.conv2d(torch.tensor(steps), torch.tensor(weights), padding=1, groups=2).numpy(), "int32")
    got = run(lambda x: qnn.dense(x, c(w.reshape(6, 18)), c(9), c(zeros), *ones, 6), x.reshape(-1, 18))
    same(got, steps.reshape(-1, 18) @ weights.reshape(6, 18).T, "int32")
    got = run(lambda a, b: qnn.batch_matmul(a, b, c(9), c(9), *ones), *x)
    same(got, steps[0] @ steps[1].transpose(0, 2, 1), "int32")
