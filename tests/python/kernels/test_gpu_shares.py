"""Work with few results, or with a layout to change, is still shared well among a GPU's threads."""

import ml_dtypes
import numpy as np
import pytest
import torch

from devices import compile_for, efforts, ptx_by_name
from ferrule import ir, ops
from graphs import assert_close, function, generators_met, launched_kernels, normal, whole_numbers

HALVES = [np.float16, ml_dtypes.bfloat16]


@pytest.mark.parametrize(
    ("shape", "declared", "axes"),
    [
        ((300_007,), None, None),
        ((3, 70_001), None, 1),
        ((301, 2, 299), None, (0, 2)),
        ((1, 40, 50, 24), None, (1, 2)),
        ((2, 37, 41, 24), ("n", "h", "w", 24), (1, 2)),
        ((2, 3, 50, 61), ("n", 3, "h", "w"), (2, 3)),
        ((2, 3, 1, 2), ("n", 3, "h", "w"), (2, 3)),
        ((2, 900, 4, 3), ("n", "pixels", 4, 3), (1, 3)),
    ],
)
def test_a_long_reduction_takes_two_steps(gpu, rng, shape, declared, axes):
    x = rng.integers(-9, -1, shape)
    source = function(lambda t: ir.Tuple([ops.sum(t, axes), ops.max(t, axes)]), x, shapes=[declared or shape])
    assert len(launched_kernels(source, gpu)) == 4
    assert_close(compile_for(source, gpu)(x), [x.sum(axes), x.max(axes)], 0)


def test_a_reduction_in_steps_of_no_terms(gpu):
    x = np.zeros((2, 0, 5), np.float32)
    source = function(lambda t: ops.sum(t, 1), x, shapes=[("n", "length", 5)])
    assert len(launched_kernels(source, gpu)) == 2
    assert_close([compile_for(source, gpu)(x)], [x.sum(1)], 0)


def test_the_mean_of_a_large_image_fills_the_device(rng, tmp_path):
    x = normal(rng, 1, 184, 184, 16)
    model = compile_for(function(lambda t: ops.mean(t, (1, 2)), x, shapes=[("n", "h", "w", 16)]), "cuda")
    first, last = efforts(model, [x], tmp_path)
    assert first.blocks >= 64
    assert max(first.longest, last.longest) < 2000


@pytest.mark.parametrize("dtype", [np.float32, *HALVES])
def test_a_softmax_of_a_few_long_rows(gpu, rng, dtype):
    x = (3 * normal(rng, 2, 32_003)).astype(dtype)
    x[1, ::2] = -np.inf
    source = function(lambda t: ops.softmax(t, axis=1), x, shapes=[("n", x.shape[1])])
    assert not any("softmax" in kernel for kernel in launched_kernels(source, gpu))
    want = torch.softmax(torch.tensor(x.astype(np.float64)), 1).numpy().astype(dtype)
    assert_close([compile_for(source, gpu)(x)], [want], max(float(ml_dtypes.finfo(dtype).eps), 2e-5))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, *HALVES])
@pytest.mark.parametrize(
    ("rows", "depth", "is_open"), [(20, 9000, False), (1, 8200, False), (20, 1031, True)]
)
def test_a_deep_product_with_few_tiles_is_cut(gpu, rng, dtype, rows, depth, is_open):
    """The whole sums are small enough for 16 bits, and those of the parts are not."""
    x, y = np.abs(whole_numbers(rng, np.int32, 2, rows, depth)), whole_numbers(rng, np.int32, depth, 12)
    half = depth // 2
    y[:half] = np.abs(y[:half])
    x[..., half : 2 * half], y[half : 2 * half] = x[..., :half], -y[:half]
    y[-3:] = 1
    arrays = x.astype(dtype), y.astype(dtype)
    source = function(ops.matmul, *arrays, shapes=[(2, rows, "k"), ("k", 12)] if is_open else None)
    assert "partial_products" in launched_kernels(source, gpu)[0]
    model = compile_for(source, gpu)
    assert_close([model(*arrays)], [(x @ y).astype(dtype)], 0)
    if gpu == "cuda" and dtype in HALVES and rows > 4:
        assert any(b"mma.sync" in ptx for ptx in ptx_by_name(model).values())


def test_a_deep_product_of_constants_or_of_weights(gpu, rng):
    x, w = whole_numbers(rng, np.float32, 9, 600), whole_numbers(rng, np.float32, 600, 8)
    source = function(
        lambda t: ops.matmul(t, ir.Constant(w)) + ops.matmul(ir.Constant(2 * x), ir.Constant(w)), x
    )
    assert "partial_products" in launched_kernels(source, f"{gpu}/tiny")[0]
    assert_close([compile_for(source, f"{gpu}/tiny")(x)], [3 * x @ w], 0)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
def test_a_transpose_of_any_size(gpu, rng, dtype):
    bias = rng.integers(0, 9, 40).astype(dtype)
    source = function(
        lambda t: ops.transpose(t, order=(0, 2, 3, 1)) + ir.Constant(bias), bias, shapes=[(2, 40, "h", "w")]
    )
    assert [name for name, _ in generators_met(source, gpu)] == ["gpu_transposing", "gpu_rows"]
    model = compile_for(source, gpu)
    for size in [(1, 3), (4, 4), (9, 13)]:
        x = rng.integers(0, 200, (2, 40, *size)).astype(dtype)
        assert_close([model(x)], [x.transpose(0, 2, 3, 1) + bias], 0)


def test_a_transpose_moves_no_more_than_it_needs(rng, tmp_path):
    x = normal(rng, 256, 384)
    (launch,) = efforts(
        compile_for(function(lambda t: ops.transpose(t, order=(1, 0)), x), "cuda"), [x], tmp_path
    )
    assert launch.moved < 1.1 * 2 * x.nbytes
    assert launch.conflicts == 0


@pytest.mark.parametrize("dtype", [np.float32, *HALVES])
def test_three_filters_share_their_image(gpu, rng, dtype):
    x, w = whole_numbers(rng, dtype, 1, 66, 66, 8), whole_numbers(rng, dtype, 3, 3, 8, 3)
    source = function(lambda t: ops.conv(t, ir.Constant(w), [1, 1], [1, 1], [0, 0], [0, 0]), x)
    assert "gpu_rows" not in dict(generators_met(source, gpu))
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), (3, 3), (1, 2))
    want = np.einsum("nhwcij,ijcf->nhwf", windows, w.astype(np.float64))
    assert_close([compile_for(source, gpu)(x)], [want.astype(dtype)], 0)
