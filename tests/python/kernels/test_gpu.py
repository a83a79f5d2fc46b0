"""What is particular to GPUs: tensor cores, their own math functions, device arrays, missing devices."""

import concurrent.futures
import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch

import ferrule
from devices import VALIDATION_LOG, assemble, compile_for, emulator_environment, runnable, why_missing
from ferrule import DeviceArray, ir, ops, te
from graphs import Graph, assert_close, check, dense_layer, normal
from programs import parse


def function(body, *arrays, shapes=None):
    shapes = shapes or [x.shape for x in arrays]
    params = [
        ir.Var(f"x{i}", ir.TensorType(shape, x.dtype))
        for i, (x, shape) in enumerate(zip(arrays, shapes, strict=True))
    ]
    return ir.Function(params, body(*params))


def test_vulkan_runs_under_the_validation_layer():
    assert why_missing("vulkan") is None
    assert VALIDATION_LOG.exists()


# ---- Kernels ----

TENSOR_CORES = ["cuda", "vulkan/tiles=cuda"]
HALVES = [np.float16, ml_dtypes.bfloat16]


def whole_numbers(rng, dtype, *shape):
    """Their products add up exactly, so the only rounding is the last."""
    return rng.integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("target", TENSOR_CORES)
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
def test_matmul_on_tensor_cores(target, rng, dtype, a, b, turned, symbolic):
    def turn(name, x):
        return ops.transpose(x, order=(*range(len(a) - 2), len(a) - 1, len(a) - 2)) if name == turned else x

    x, y = whole_numbers(rng, dtype, *a), whole_numbers(rng, dtype, *b)
    given = [
        np.ascontiguousarray(t.swapaxes(-1, -2)) if name == turned else t
        for name, t in zip("ab", (x, y), strict=True)
    ]
    shapes = [("batch", "length", a[-1]), b] if symbolic else None
    model = compile_for(
        function(lambda p, q: ops.relu(ops.matmul(turn("a", p), turn("b", q))), *given, shapes=shapes), target
    )
    assert_close(
        [model(*given)], [np.maximum(x.astype(np.float32) @ y.astype(np.float32), 0).astype(dtype)], 0
    )


@pytest.mark.parametrize("target", TENSOR_CORES)
@pytest.mark.parametrize(("channels", "stride"), [(16, 1), (3, 2)])
def test_convolution_on_tensor_cores(target, rng, channels, stride):
    x, w = (
        whole_numbers(rng, np.float16, 2, 9, 7, channels),
        whole_numbers(rng, np.float16, 3, 3, channels, 24),
    )
    options = {"strides": (stride,) * 2, "dilations": (1, 1), "before": (1, 1), "after": (1, 1)}
    want = torch.conv2d(
        torch.tensor(x).float().permute(0, 3, 1, 2),
        torch.tensor(w).float().permute(3, 2, 0, 1),
        None,
        stride,
        1,
    )
    model = compile_for(function(lambda t: ops.conv(t, w, **options), x), target)
    assert_close([model(x)], [want.permute(0, 2, 3, 1).half().numpy()], 0)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_large_matmul_streams_into_tensor_cores(rng, dtype):
    x, y = whole_numbers(rng, dtype, 1300, 320), whole_numbers(rng, dtype, 320, 1408)
    model = ferrule.compile(function(ops.matmul, x, y), target="cuda")
    (ptx,) = model._executor.device_code()
    assert all(word in ptx for word in (b"mma.sync.aligned.m16n8k16", b"ldmatrix", b"cp.async"))
    assert_close([runnable(model)(x, y)], [(x.astype(np.float32) @ y.astype(np.float32)).astype(dtype)], 0)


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


def test_softmax_shuffles_within_warps():
    model = ferrule.compile(
        function(lambda x: ops.softmax(x, axis=1), np.zeros((64, 128), np.float32)), target="cuda"
    )
    (ptx,) = model._executor.device_code()
    assert b"shfl.sync" in ptx
    assert b"bar.sync" not in ptx


def exactly(name):
    return lambda *x: getattr(torch, name)(*map(torch.tensor, x)).numpy()


UNARY = "exp log tanh erf erfc lgamma sin cos tan asin acos atan sinh cosh asinh acosh atanh log1p expm1"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [*UNARY.split(), "atan2", "pow", "rem"])
def test_functions_are_within_their_bounds(gpu, rng, name, dtype):
    limits = np.finfo(dtype)
    special = np.array(
        [0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 2, -2, 3, 0.5, -2.5, limits.max, -limits.max], dtype
    )

    def sample():
        signs, exponents = rng.choice([-1, 1], 6000), rng.uniform(limits.minexp + 2, limits.maxexp - 1, 6000)
        return np.concatenate(
            [signs * 2**exponents, rng.uniform(-1, 1, 3000), rng.uniform(-30, 30, 6000)]
        ).astype(dtype)

    x = [np.concatenate([special, sample()])]
    if name in ("atan2", "pow", "rem"):
        x = [np.concatenate([side.ravel(), sample()]) for side in np.meshgrid(special, special)]
    got = compile_for(function(getattr(ops, name), *x), gpu)(*x)
    with np.errstate(all="ignore"):
        wide = [t.astype(np.float64) for t in x]
        want = (getattr(np, {"rem": "fmod"}.get(name, name), None) or exactly(name))(*wide)
        rounded = want.astype(dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(got[~finite], rounded[~finite])
        # The bounds of docs/gpus.md. A driver may flush results below the normal numbers to zero.
        ulps = {
            "rem": 0,
            "erfc": 100 + wide[0] ** 2,
            "pow": 64 + 2 * np.abs(np.log(np.abs(want))),
            "lgamma": 64,
        }.get(name, 8)
        scale = np.maximum(np.abs(rounded), 1) if name == "lgamma" else np.abs(rounded)
        allowed = np.nan_to_num(ulps * np.spacing(scale)) + limits.tiny
        assert not (np.abs(got - want) > allowed)[finite].any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_is_exact_at_every_magnitude(gpu, rng, dtype):
    wholes = np.floor(2 ** rng.uniform(-1, 62, 2000))
    x = (wholes[:, None] + [0, 0.3, 0.5, 0.7]).ravel().astype(dtype)
    x = np.concatenate([x, np.nextafter(x[x > 0], 0), np.array([1e-30, np.finfo(dtype).max, np.inf], dtype)])
    x = np.concatenate([x, -x])
    names = ["round", "floor", "ceil", "trunc"]
    model = compile_for(function(lambda t: ir.Tuple([getattr(ops, name)(t) for name in names]), x), gpu)
    for name, got in zip(names, model(x), strict=True):
        want = getattr(np, name)(x)
        np.testing.assert_array_equal([got, np.signbit(got)], [want, np.signbit(want)], name)


def test_doubles_convert_and_divide_exactly_at_every_magnitude(gpu, rng):
    x, y = rng.choice([-1, 1], (2, 5000)) * 2 ** rng.uniform(-5, [[62], [20]], (2, 5000))
    n = x.astype(np.int64) | 1

    def results(a, b, i, library, cast):
        wide = cast(a, np.int64), cast(library.abs(a) * 2, np.uint64), cast(cast(i, np.uint64), np.float64)
        return [
            *wide,
            cast(a, np.float32),
            cast(i, np.float64),
            library.mod(a, b),
            library.floor_divide(a, b),
        ]

    model = compile_for(function(lambda *t: ir.Tuple(results(*t, ops, ops.cast)), x, y, n), gpu)
    for got, want in zip(model(x, y, n), results(x, y, n, np, np.ndarray.astype), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_loop_that_the_software_driver_would_cut_short_is_an_error():
    x = te.placeholder(te.var())
    k = te.reduce_axis(x.shape[0])
    total = te.compute((), lambda: te.sum(x[k], axis=k))
    kernel, ones = te.build(te.create_schedule(total), [x, total], "vulkan"), np.ones(100_000, np.float32)
    assert kernel(ones[:60_000]) == 60_000
    if "llvmpipe" not in ferrule.device_name("vulkan"):
        assert kernel(ones) == 100_000
        return
    with pytest.raises(ferrule.UnsupportedError, match="65,535 loops"):
        kernel(ones)


@pytest.mark.parametrize(("shape", "axis"), [((300_007,), None), ((3, 70_001), 1), ((301, 2, 299), (0, 2))])
def test_a_long_reduction_takes_two_steps(gpu, rng, shape, axis):
    x = rng.integers(-9, -1, shape)
    model = compile_for(function(lambda t: ir.Tuple([ops.sum(t, axis), ops.max(t, axis)]), x), gpu)
    assert len(model._executor.device_code()) == 4
    assert_close(model(x), [x.sum(axis), x.max(axis)])


def test_scans_and_sorts_of_any_length(gpu, rng):
    def both(t):
        return ir.Tuple([ops.cumsum(t, 1), ops.argsort(t, axis=1), ops.argsort(t, axis=1, descending=True)])

    model = compile_for(function(both, normal(rng, 1), shapes=[(2, "n", 3)]), gpu)
    for length in (1, 127, 1000):
        x = whole_numbers(rng, np.float32, 2, length, 3)
        x[0, length // 2, 0] = np.nan
        falling = torch.argsort(torch.tensor(x), dim=1, descending=True, stable=True)
        assert_close(model(x), [x.cumsum(1), x.argsort(1, kind="stable"), falling], 0)


def test_more_elements_than_one_grid_has_threads(gpu):
    x = np.arange(9_000_001, dtype=np.int32)
    assert_close([compile_for(function(ops.neg, x, shapes=[("n",)]), gpu)(x)], [-x])


def test_scatter_sort_and_scan(gpu, rng):
    g = Graph()
    x = g.input(normal(rng, 300, 3), ["n", 3])
    places = g.input(rng.integers(-300, 300, (500, 1)), ["m", 1])
    scattered = g.ScatterND(x, places, g.input(normal(rng, 500, 3), ["m", 3]), reduction="add")
    check(g, scattered, *g.TopK(x, [5], axis=0, outputs=2), g.CumSum(x, 0), target=gpu)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_indices_count_from_the_end(gpu, dtype):
    indices, table = np.arange(-5, 5, dtype=dtype), np.arange(5) * 3
    assert_close(
        [compile_for(function(lambda i: ops.take(table, i), indices), gpu)(indices)], [table[indices]]
    )


@pytest.mark.parametrize("narrow", [np.int8, np.uint8, np.int16, np.int32, np.uint32])
def test_widened_integers_compare_with_constants(gpu, narrow):
    x = np.array([np.iinfo(narrow).min, 0, 4, 5, 6, np.iinfo(narrow).max], narrow)
    cases = [(wide, limit) for wide in (np.int32, np.int64, np.uint64) for limit in (0, 5, 2**31 - 1)]

    def compare(t, widen):
        return [test for wide, n in cases for test in (widen(t, wide) < n, widen(t, wide) >= n)]

    model = compile_for(function(lambda t: ir.Tuple(compare(t, ops.cast)), x), gpu)
    assert_close(model(x), compare(x, np.ndarray.astype))


def test_a_bad_index_names_its_node_and_spoils_no_later_run(gpu, rng):
    g, table = Graph(), normal(rng, 5, 200)
    model = compile_for(g.model(g.Softmax(g.Gather(table, g.input(np.int64([0, 1])), name="lookup"))), gpu)
    with pytest.raises(ferrule.OutOfRangeError, match="lookup"):
        model(np.int64([1, 2**40]))
    assert_close([model(np.int64([4, -5]))], [torch.softmax(torch.tensor(table[[4, 0]]), 1).numpy()])


# ---- Whole programs ----


def test_control_flow_and_data_dependent_sizes(gpu, rng, tmp_path):
    module = parse("""
        fn @main(%x: f32[n, 4], %w: f32[4, 4], %limit: f32[]) {
          %loop = fn(%h: f32[n, 4], %steps: i64[]) {
            %done = gt(max(abs(%h)), %limit)
            %last = if %done { (%h, %steps) } else { %loop(add(matmul(%h, %w), %h), add(%steps, 1)) }
            return %last
          }
          (%h, %steps) = %loop(%x, i64[]{0})
          return (%h, %steps, nonzero(gt(%h, 0)), %w, %limit)
        }""")
    compile_for(module, gpu).save(tmp_path / "m.frl")
    model, w = ferrule.load(tmp_path / "m.frl"), np.abs(normal(rng, 4, 4))
    assert model.device == gpu
    for rows in (1, 9):
        h, steps = (x := normal(rng, rows, 4)), 0
        while np.abs(h).max() <= 100:
            h, steps = h @ w + h, steps + 1
        assert_close(model(x, w, 100), [h, np.int64(steps), np.argwhere(h > 0), w, np.float32(100)])


def test_results_can_stay_on_the_device(gpu):
    source, feeds, reference = dense_layer()
    model, want = compile_for(source, gpu), reference(**feeds)
    given = {name: DeviceArray(x, gpu) for name, x in feeds.items()}
    (first,) = model.run(given, on_device=True)
    assert (first.device, first.dtype, first.shape) == (gpu, np.float32, (3, 8))
    out = DeviceArray(np.zeros((3, 8), np.float32), gpu)
    assert model.run(given | {"pixels": first}, out=[out])[0] is out
    first.numpy()[:] = 0
    on_cpu = ferrule.compile(source)(first, feeds["mask"])
    assert_close([first.numpy(), np.asarray(out), on_cpu], [want, *[reference(want, feeds["mask"])] * 2], 0)

    with pytest.raises(
        ferrule.InvalidValueError, match=r"array given for it is <ferrule.DeviceArray float32\[2\]"
    ):
        model.run(given, out=[DeviceArray([1.0, 2.0], gpu)])
    with pytest.raises(ferrule.InvalidValueError, match="compiled for a CPU"):
        ferrule.compile(source).run(feeds, on_device=True)


@pytest.mark.parametrize(
    "array", [np.float16(2), np.zeros((0, 3), np.int8), np.arange(5_000_001), np.eye(3, dtype=bool).T[::-1]]
)
def test_copies_there_and_back(gpu, array):
    if reason := why_missing(gpu):
        pytest.skip(reason)
    np.testing.assert_array_equal(DeviceArray(array, gpu).numpy(), np.asarray(array), strict=True)


def test_an_input_that_changes_between_runs_is_copied_again(gpu):
    source, feeds, reference = dense_layer()
    model = compile_for(source, gpu)
    for _ in range(4):
        feeds["mask"] += 1
        assert_close(model.run(feeds), [reference(**feeds)], 0)


def test_many_threads_run_one_model(gpu, rng):
    source, _, reference = dense_layer()
    model = compile_for(source, gpu)
    batches = [whole_numbers(rng, np.float32, 1 + i % 7, 8) for i in range(60)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_close(pool.map(model, batches, batches), map(reference, batches, batches), 0)


def test_a_result_too_large_for_the_device(gpu):
    n = te.var()
    ones = te.compute(n, lambda i: 1.0)
    kernel = runnable(te.build(te.create_schedule(ones), [n, ones], gpu))
    with pytest.raises(ferrule.OutOfMemoryError, match=r"cannot allocate 4\.0 TiB on"):
        kernel(2**40)
    assert kernel(3).tolist() == [1, 1, 1]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_why_it_cannot_run(gpu):
    source, feeds, _ = dense_layer()
    model = compile_for(source, gpu)
    model.run(feeds)

    def child():
        with pytest.raises(ferrule.UnsupportedError, match="before this process forked"):
            model.run(feeds)
        os._exit(7)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 7


# ---- Missing drivers and devices ----


def unloadable(folder, name):
    (folder / name).write_text("not a library")
    return {"LD_LIBRARY_PATH": str(folder)}


@pytest.mark.parametrize(
    ("target", "arrange", "message"),
    [
        ("cuda", lambda folder: unloadable(folder, "libcuda.so.1"), "there is no CUDA driver"),
        ("cuda", lambda folder: emulator_environment(init_status=100), "there is no CUDA device"),
        ("cuda", lambda folder: emulator_environment(init_status=803), "failed in cuInit"),
        (
            "cuda",
            lambda folder: emulator_environment(capability=70),
            'needs compute capability 8.0, and "PTX emulator" has 7.0',
        ),
        ("vulkan", lambda folder: unloadable(folder, "libvulkan.so.1"), "there is no Vulkan driver"),
        (
            "vulkan",
            lambda folder: {"VK_ICD_FILENAMES": str(folder / "none.json")},
            "there is no Vulkan driver",
        ),
        ("vulkan", lambda folder: {"FERRULE_VULKAN_DEVICE": "63"}, 'there is no Vulkan device "63"'),
    ],
)
def test_compiling_needs_no_device_and_running_says_what_is_missing(tmp_path, target, arrange, message):
    g, x = Graph(), np.float32([1, 2])
    onnx.save(g.model(g.Neg(g.input(x, name="x"))), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", x)
    options = {"cwd": tmp_path, "env": os.environ | arrange(tmp_path), "capture_output": True, "text": True}
    command = Path(sys.executable).with_name("ferrule")
    subprocess.run([command, "compile", "m.onnx", "-o", "m.frl", "--target", target], check=True, **options)
    assert f"a {target} device" in subprocess.run([command, "inspect", "m.frl"], check=True, **options).stdout
    result = subprocess.run(
        [command, "run", "m.frl", "--input", "x=x.npy", "-o", "out.npz"], check=False, **options
    )
    assert result.returncode == 1
    assert message in result.stderr
    assert not (tmp_path / "out.npz").exists()


REPLAYS = """
import numpy as np, ferrule
from ferrule import ir, te
x = ir.Var("x", ir.TensorType(("n",), "int32"))
model = ferrule.compile(ir.Function([x], ir.Tuple([x, x + 1])), target="cuda")
for size in (300, 300, 290, 1000):
    assert model(np.arange(size, dtype=np.int32))[1].tolist() == list(range(1, size + 1))
a = te.placeholder(512)
b = te.compute(512, lambda i: a[i] + 1)
s = te.create_schedule(b)
s[b].bind(b.op.axis[0], "threadIdx.x")
te.build(s, [a, b], "cuda")(np.zeros(512, np.float32))
"""


def test_cuda_launches_become_a_graph_and_meet_the_devices_limits(tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", REPLAYS],
        env=os.environ | emulator_environment(threads=256, trace=tmp_path / "trace"),
        capture_output=True,
        text=True,
        check=False,
    )
    calls = (tmp_path / "trace").read_text().splitlines()
    assert [call for call in calls if not call.startswith(("pin", "synchronise"))] == [
        "launch 3x128",
        "instantiate 3",
        "replay",
        "replay",
        "launch 8x128",
    ]
    assert 'needs 512 threads in a block, and "PTX emulator" allows 256' in result.stderr
