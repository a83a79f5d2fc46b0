"""Matmuls and convolutions on a GPU."""

import re
import shutil

import ml_dtypes
import numpy as np
import pytest
import torch

import ferrule
from block_weights import Matrix
from devices import assemble, blocks_launched, compile_for, ptx_by_name, runnable
from ferrule import ops
from graphs import Graph, assert_close, function, generators_met, normal, whole_numbers

HALVES = [np.float16, ml_dtypes.bfloat16]


def assert_on_tensor_cores(model, dtype):
    name = {"float16": "f16", "bfloat16": "bf16", "float32": "tf32"}[np.dtype(dtype).name]
    tiled = [ptx for kernel, ptx in ptx_by_name(model).items() if re.search(r"_\d+x\d+$", kernel)]
    assert tiled
    assert all(f".f32.{name}.{name}".encode() in ptx for ptx in tiled)


@pytest.mark.parametrize(
    ("dtype", "a", "b", "turned", "symbolic"),
    [
        (np.float16, (64, 160), (160, 64), "", False),
        (ml_dtypes.bfloat16, (70, 104), (104, 136), "", False),
        (np.float16, (33, 37), (37, 71), "", False),
        (np.float16, (2, 40, 48), (2, 48, 72), "b", False),
        (ml_dtypes.bfloat16, (72, 40), (40, 24), "a", False),
        (np.float16, (3, 9, 64), (64, 80), "", True),
    ],
)
def test_matmul_on_tensor_cores(rng, dtype, a, b, turned, symbolic):
    def turn(name, x):
        return ops.transpose(x, order=(*range(len(a) - 2), len(a) - 1, len(a) - 2)) if name == turned else x

    x, y = whole_numbers(rng, dtype, *a), whole_numbers(rng, dtype, *b)
    given = [
        np.ascontiguousarray(t.swapaxes(-1, -2)) if name == turned else t
        for name, t in zip("ab", (x, y), strict=True)
    ]
    shapes = [("batch", "length", a[-1]), b] if symbolic else None
    model = compile_for(
        function(lambda p, q: ops.relu(ops.matmul(turn("a", p), turn("b", q))), *given, shapes=shapes), "cuda"
    )
    assert_on_tensor_cores(model, dtype)
    assert_close(
        [model(*given)], [np.maximum(x.astype(np.float32) @ y.astype(np.float32), 0).astype(dtype)], 0
    )


@pytest.mark.parametrize(("channels", "stride"), [(16, 1), (3, 2)])
@pytest.mark.parametrize("dtype", HALVES)
def test_convolution_on_tensor_cores(rng, dtype, channels, stride):
    x, w = (
        whole_numbers(rng, dtype, 2, 9, 7, channels),
        whole_numbers(rng, dtype, 3, 3, channels, 24),
    )
    options = {"strides": (stride,) * 2, "dilations": (1, 1), "before": (1, 1), "after": (1, 1)}
    want = torch.conv2d(
        torch.tensor(np.float32(x)).permute(0, 3, 1, 2),
        torch.tensor(np.float32(w)).permute(3, 2, 0, 1),
        None,
        stride,
        1,
    )
    model = compile_for(function(lambda t: ops.conv(t, w, **options), x), "cuda")
    assert_on_tensor_cores(model, dtype)
    assert_close([model(x)], [want.permute(0, 2, 3, 1).numpy().astype(dtype)], 0)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_large_matmul_streams_into_tensor_cores(rng, dtype):
    x, y = whole_numbers(rng, dtype, 1300, 320), whole_numbers(rng, dtype, 320, 1408)
    model = ferrule.compile(function(ops.matmul, x, y), target="cuda-sm80")
    (ptx,) = model._executor.device_code()
    assert all(word in ptx for word in (b"mma.sync.aligned.m16n8k16", b"ldmatrix", b"cp.async"))
    assert_close([runnable(model)(x, y)], [(x.astype(np.float32) @ y.astype(np.float32)).astype(dtype)], 0)


@pytest.mark.parametrize(
    ("dtype", "rows", "depth", "columns", "turned"),
    [
        (np.float16, 300, 520, 264, ""),
        (ml_dtypes.bfloat16, 256, 64, 512, "a"),
        (np.float16, 200, 37, 271, "b"),
        (ml_dtypes.bfloat16, 328, 200, 104, "ab"),
    ],
)
def test_only_a_hopper_multiplies_in_warpgroups(rng, tmp_path, dtype, rows, depth, columns, turned):
    def product(p, q):
        return ops.matmul(
            *(ops.transpose(t, order=(1, 0)) if n in turned else t for n, t in [("a", p), ("b", q)])
        )

    x, y = whole_numbers(rng, dtype, rows, depth), whole_numbers(rng, dtype, depth, columns)
    given = [t.T.copy() if n in turned else t for n, t in [("a", x), ("b", y)]]
    model = compile_for(function(product, *given), "cuda/tiny")
    assert_close([model(*given)], [(np.float32(x) @ np.float32(y)).astype(dtype)], 0)
    for capability, version in [(80, 13000), (90, 11080), (90, 12000), (120, 13000)]:
        (kernel,) = blocks_launched(model, given, tmp_path, idle=1, capability=capability, version=version)
        assert (b"wgmma" in ptx_by_name(model)[kernel]) == ((capability, version) == (90, 12000))


@pytest.mark.parametrize(
    ("dtype", "size"), [(np.float32, 1300), (np.float64, 650), (np.int8, 40), (np.float16, 70)]
)
def test_matmul_in_registers(gpu, rng, dtype, size):
    x, y = whole_numbers(rng, dtype, size, 19), whole_numbers(rng, dtype, 19, size + 3)
    assert_close([compile_for(function(ops.matmul, x, y), gpu)(x, y)], [x @ y], 0)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not installed")
def test_older_gpus_get_no_tensor_core_code():
    x = np.zeros((256, 256), np.float16)
    (ptx,) = ferrule.compile(function(ops.matmul, x, x), target="cuda-sm70")._executor.device_code()
    assemble(ptx, "sm_75")


def test_f32_goes_through_tensor_cores_only_on_request(rng):
    x, y = normal(rng, 70, 96), normal(rng, 96, 40)
    exact, rough = (compile_for(function(ops.matmul, x, y), target) for target in ("cuda", "cuda+tf32"))
    assert not any(b"mma." in ptx for ptx in ptx_by_name(exact).values())
    assert_on_tensor_cores(rough, np.float32)
    assert_close([exact(x, y)], [x @ y])
    assert_close([rough(x, y)], [x @ y], 2**-10)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_sizes_of_each_run_choose_the_tile(gpu, rng, dtype):
    w = whole_numbers(rng, dtype, 80, 264)
    model = compile_for(function(lambda x: ops.matmul(x, w), w, shapes=[("rows", 80)]), f"{gpu}/tiny")
    assert sum(b"wgmma" not in code for code in model._executor.device_code()) == 5
    for rows in (0, 1, 2, 16, 17, 33, 65, 300):
        x = whole_numbers(rng, dtype, rows, 80)
        assert_close([model(x)], [(np.float32(x) @ np.float32(w)).astype(dtype)], 0)


@pytest.mark.parametrize("weights", [*HALVES, np.float32, np.int8, ml_dtypes.int4, ml_dtypes.uint4])
def test_one_row_reads_its_weights_in_wide_loads(gpu, rng, weights):
    g, stored = Graph(opset=21), rng.integers(0, 4, (1056, 70))
    if weights in (*HALVES, np.float32):
        dtype, w, scales = weights, stored.astype(weights), 1
    else:
        dtype, scales = np.float16, 2.0 ** rng.integers(-2, 1, (33, 70))
        w = g.DequantizeLinear(stored.astype(weights), np.float16(scales), axis=0, block_size=32)
        scales = scales.repeat(32, 0)
    x = whole_numbers(rng, dtype, 1, 1056)
    source = g.model(g.MatMul(g.input(x), w))
    assert set(dict(generators_met(source, gpu))) == {"gpu_vectors"}
    model = compile_for(source, gpu)
    assert_close([model(x)], [(np.float64(x) @ (stored * scales)).astype(dtype)], 0)
    if gpu == "cuda":
        (ptx,) = model._executor.device_code()
        # What is left is the scales, of which there is one for each wide load at most.
        assert ptx.count(b"ld.global.nc.v4") >= max(ptx.count(b"ld.global.nc") / 2, 1)


@pytest.mark.parametrize("bits", [4, 8])
def test_rows_that_may_be_rounded_meet_quantised_weights_as_bf16(rng, bits):
    matrix = Matrix(rng, bits, 32, zeros=True, shape=(136, 160))
    row, product = matrix.layer()
    model = compile_for(ferrule.ir.Function([row], product), "cuda")
    assert_on_tensor_cores(model, ml_dtypes.bfloat16)

    def rounded(x):
        return x.astype(np.float32).astype(ml_dtypes.bfloat16).astype(np.float64)

    # Past the range of f16. One row needs no tensor core, and so finds the weights as they are.
    x = 1e6 * normal(rng, 40, 160)
    assert_close([model(x)], [np.float32(rounded(x) @ rounded(matrix.real).T)])
    assert_close([model(x[:1])], [np.float32(rounded(x[:1]) @ matrix.real.T)])


@pytest.mark.parametrize("depth", [12, 24, 40, 56, 72])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_depth_that_ends_within_a_step(rng, gpu, dtype, depth):
    """Some of a thread's loads then have a condition, which must not leak into the others' addresses."""
    x, w = whole_numbers(rng, dtype, 3, 64, depth), whole_numbers(rng, dtype, depth, 48)
    model = compile_for(function(lambda p: ops.matmul(p, ferrule.ir.Constant(w)), x), f"{gpu}/tiny")
    assert_close([model(x)], [(x.astype(np.float32) @ w.astype(np.float32)).astype(dtype)], 0)
