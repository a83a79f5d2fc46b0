"""Running on a GPU: device arrays, DLPack, what the driver is asked to do, and missing devices."""

import concurrent.futures
import multiprocessing
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch

import ferrule
from devices import compile_for, emulator_environment, runnable, why_missing
from ferrule import DeviceArray, ir, ops, te
from graphs import Graph, assert_close, dense_layer, function, normal, whole_numbers
from programs import parse
from torch_checks import ON_CUDA, TORCH_DEVICE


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
        kernel.model.run({"n": np.empty((2**40, 0), bool)}, on_device=True)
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
    command = "ferrule"
    subprocess.run([command, "compile", "m.onnx", "-o", "m.frl", "--target", target], check=True, **options)
    assert f"a {target} device" in subprocess.run([command, "inspect", "m.frl"], check=True, **options).stdout
    result = subprocess.run(
        [command, "run", "m.frl", "--input", "x=x.npy", "-o", "out.npz"], check=False, **options
    )
    assert result.returncode == 1
    assert message in result.stderr
    assert not (tmp_path / "out.npz").exists()


# ---- Memory that is shared ----


class Foreign:
    """Shows nothing but DLPack, as another library's array would."""

    def __init__(self, array, number=0):
        self.array, self.number = array, number

    def __dlpack__(self, **options):
        assert options["stream"] == 1
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return 2, self.number


def cache_writer(gpu):
    def write(cache, place, row):
        return ops.scatter_nd(cache, place, row)

    cache, row = np.zeros((50, 8), np.float32), np.ones((1, 8), np.float32)
    return compile_for(function(write, cache, np.int64([[0]]), row), gpu), cache, row


def test_a_donated_cache_is_updated_where_it_lies(gpu):
    model, want, row = cache_writer(gpu)
    cache = DeviceArray(want, gpu)
    (copy,) = model.run({"x0": cache, "x1": [[3]], "x2": row}, on_device=True)
    assert (copy.numpy().sum(), cache.numpy().sum()) == (8, 0)
    for place in (1, 7, 49):
        (new,) = model.run({"x0": cache, "x1": [[place]], "x2": row * place}, donate=["x0"], on_device=True)
        want[place] = place
        assert_close([new.numpy(), cache.numpy()], [want, want], 0)


def test_dlpack_shares_memory_both_ways():
    model, want, row = cache_writer("cuda")
    cache, out = DeviceArray(want, "cuda"), DeviceArray(want, "cuda")
    model.run({"x0": Foreign(cache), "x1": [[2]], "x2": row}, donate=["x0"], on_device=True)
    model.run({"x0": Foreign(cache), "x1": [[4]], "x2": row}, out=[Foreign(out)])
    assert [np.flatnonzero(x.numpy()[:, 0]).tolist() for x in (cache, out)] == [[2], [2, 4]]
    with pytest.raises(ferrule.InvalidValueError, match="on CUDA device 1"):
        model(Foreign(cache, 1), [[0]], row)


def test_dlpack_copies_to_the_host_only_when_asked(gpu):
    array = DeviceArray([1, 2], gpu)
    assert np.from_dlpack(array, device="cpu").tolist() == [1, 2]
    with pytest.raises(BufferError, match="cannot share"):
        np.from_dlpack(array, device="cpu", copy=False)


def test_what_a_program_keeps_or_returns_is_not_the_callers_memory(gpu):
    model, want, row = cache_writer(gpu)
    cache = DeviceArray(want, gpu)
    kept = ferrule.Ref(cache)
    same = compile_for(parse("fn @main(%x: f32[50, 8]) { return %x }"), gpu, executor="vm")
    (returned,) = same.run({"x": cache}, on_device=True)
    model.run({"x0": cache, "x1": [[2]], "x2": row}, donate=["x0"], on_device=True)
    assert [np.asarray(x).sum() for x in (cache, kept.value, returned)] == [8, 0, 0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors_of_pytorch_in_any_layout(dtype):
    x = ir.Var("x", ir.TensorType(("m", "n"), str(dtype).removeprefix("torch.")))
    model = compile_for(ir.Function([x], x + x), "cuda")
    whole = torch.arange(64, device=TORCH_DEVICE, dtype=dtype).reshape(8, 8)
    for given in (
        whole,
        whole.T,
        whole[:, 1::2],
        whole.view(-1)[1:9].view(1, 8),
        whole[:0],
        whole[0].expand(3, 8),
    ):
        out = torch.empty_like(given, memory_format=torch.contiguous_format)
        model.run({"x": given}, out=[out])
        assert torch.equal(out, given * 2)


def test_torch_compile_on_the_callers_stream_sees_changed_weights():
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 8, 3), torch.nn.Flatten(), torch.nn.Linear(288, 64), torch.nn.GELU()]
    module = torch.nn.Sequential(*layers).to(TORCH_DEVICE, torch.float64)
    compiled = torch.compile(module, backend="ferrule", options=ON_CUDA)
    x = torch.randn(5, 3, 8, 8, device=TORCH_DEVICE, dtype=torch.float64)
    side = torch.cuda.Stream() if TORCH_DEVICE == "cuda" else None
    with torch.no_grad(), torch.cuda.stream(side):
        for _ in range(3):
            if side is not None:
                side.wait_stream(torch.cuda.default_stream())
                torch.cuda._sleep(50_000_000)
            module[2].weight.mul_(2)
            x.add_(1)
            torch.testing.assert_close(compiled(x), module(x))
            module[0].bias.data = module[0].bias + 1


# ---- Calls of the CUDA driver ----

ALTERNATING = """
import numpy as np, ferrule
from ferrule import ir, ops, te
x = ir.Var("x", ir.TensorType(("n",), "int32"))
model = ferrule.compile(ir.Function([x], ir.Tuple([x, x + 1, x * 2])), target="cuda")
for size in (300, 1000, 290, 1000, 300, 1000):
    assert model(np.arange(size, dtype=np.int32))[1].tolist() == list(range(1, size + 1))
a = te.placeholder(512)
b = te.compute(512, lambda i: a[i] + 1)
s = te.create_schedule(b)
s[b].bind(b.op.axis[0], "threadIdx.x")
te.build(s, [a, b], "cuda")(np.zeros(512, np.float32))
"""


def calls_made_by(script, folder, **settings):
    """Those between one wait for the stream and the next, and what the script printed as it failed."""
    result = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | emulator_environment(trace=folder / "trace", **settings),
        capture_output=True,
        text=True,
        check=False,
    )
    return re.sub(r" k\d\w+", "", (folder / "trace").read_text()).split("synchronise stream\n"), result.stderr


def test_each_shape_becomes_a_graph_and_each_run_waits_once(tmp_path):
    (loading, *runs), error = calls_made_by(ALTERNATING, tmp_path, threads=256)
    assert loading == f"pin {16 << 20}\n"
    first, replayed = "instantiate 2\nreplay\n", "replay\n"
    assert runs == ["launch 3x128\n" * 2, "launch 8x128\n" * 2, first, first, replayed, replayed, ""]
    assert 'needs 512 threads in a block, and "PTX emulator" allows 256' in error


def test_a_driver_before_cuda_12_gets_no_graphs(tmp_path):
    (_, *runs), _ = calls_made_by(ALTERNATING, tmp_path, version=11080)
    assert runs[:6] == ["launch 3x128\n" * 2, "launch 8x128\n" * 2] * 3


LENDING = """
import numpy as np, ferrule
from ferrule import ir
x = ir.Var("x", ir.TensorType((300,), "int32"))
model = ferrule.compile(ir.Function([x], x + 1), target="cuda")
run = lambda: model.run({"x": np.arange(300, dtype=np.int32)}, on_device=True)[0]
loan = run().__dlpack__(stream=1)
run()
del loan
run()
run()
"""


def test_memory_that_was_lent_is_used_again_only_when_every_stream_is_done(tmp_path):
    """PyTorch's `record_stream` does nothing for such memory."""
    (_, *runs), error = calls_made_by(LENDING, tmp_path)
    assert ["synchronise context" in run for run in runs] == [False, False, True, False, False], error
