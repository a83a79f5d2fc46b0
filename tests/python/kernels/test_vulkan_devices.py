"""Vulkan devices that offer no more than the specification promises, which lesser_vulkan.c imitates."""

import multiprocessing
import re
import struct
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule
from devices import new_complaints, why_missing
from ferrule import ir, ops
from graphs import assert_close
from native import ROOT


def validated(body):
    assert why_missing("vulkan") is None
    body()
    assert not new_complaints()


@pytest.fixture
def run_lacking(tmp_path, monkeypatch, capfd):
    """Runs a function on a device that lacks some features. Gives "full" or "any" for each pipeline."""
    if reason := why_missing("vulkan"):
        pytest.skip(reason)
    loader = re.search(r"/\S*/libvulkan\.so\S*", Path("/proc/self/maps").read_text())[0]
    source = Path(__file__).with_name("lesser_vulkan.c")
    command = [
        "cc",
        "-shared",
        "-fPIC",
        f'-DREAL_LOADER="{loader}"',
        "-o",
        tmp_path / "libvulkan.so.1",
        source,
    ]
    subprocess.run(command, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")

    def run(features, body):
        monkeypatch.setenv("LACKS", features)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(validated, body).result()
        return capfd.readouterr().out.split()

    return run


def compiled(body, *arrays):
    params = [ir.Var(f"x{i}", ir.TensorType(x.shape, x.dtype)) for i, x in enumerate(arrays)]
    return ferrule.compile(ir.Function(params, body(*params)), target="vulkan", cache=False)


def sum_rows():
    """In a block of 128 threads, and then in one of 2."""
    for shape in [(4, 128), (1, 4)]:
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        assert_array_equal(compiled(lambda t: ops.sum(t, 1), x)(x), x.sum(1))


@pytest.mark.parametrize(
    ("lacks", "wanted"), [("", ["full", "any"]), ("computeFullSubgroups", ["any", "any"])]
)
def test_only_full_subgroups_shuffle(run_lacking, lacks, wanted):
    assert run_lacking(lacks, sum_rows) == wanted


def run_an_older_file():
    x = np.arange(4 * 128, dtype=np.float32).reshape(4, 128)
    model = ferrule.load(ROOT / "tests/saved/shuffles-8.frl")
    (code,) = model._executor.device_code()
    assert b"gl_SubgroupSize" in code
    assert_array_equal(model(x), x.sum(1))


def test_an_older_file_does_not_trust_the_subgroup_size(run_lacking):
    assert run_lacking("computeFullSubgroups", run_an_older_file) == ["any"]


def use_bools():
    x, y = np.random.default_rng(0).random((2, 4099)) < 0.5
    model = compiled(lambda p, q: ir.Tuple([ops.where(p, q, ops.not_(q)), ops.argsort(p, 0)]), x, y)
    assert_close(model(x, y), [x == y, x.argsort(kind="stable")])


def use_bytes():
    """The scatter reads what it has written, and the scans keep narrow integers in shared memory."""
    rng = np.random.default_rng(0)
    x, places = rng.integers(-128, 128, 1001, np.int8), rng.integers(1001, size=(1001, 1))

    def results(t, at):
        scans = [ops.scan(ops.cast(t, dtype), combine="max", axis=0) for dtype in (np.uint8, np.int16)]
        return ir.Tuple([ops.scatter_nd(t, at, t, combine="add"), *scans])

    added = x.copy()
    np.add.at(added, places[:, 0], x)
    scans = [np.maximum.accumulate(x.astype(dtype)) for dtype in (np.uint8, np.int16)]
    assert_close(compiled(results, x, places)(x, places), [added, *scans])


@pytest.mark.parametrize(
    ("lacks", "body"),
    [("storageBuffer8BitAccess shaderInt8", use_bools), ("storageBuffer8BitAccess", use_bytes)],
)
def test_bytes_need_no_storage_of_their_own(run_lacking, lacks, body):
    """The validation layer would object to a module that used what is hidden."""
    assert run_lacking(lacks, body)


def negate_floats():
    x = np.float32([1, -0.0])
    assert_array_equal(compiled(ops.neg, x)(x), -x)
    with pytest.raises(ferrule.UnsupportedError, match="needs shaderSignedZeroInfNanPreserveFloat64"):
        compiled(ops.neg, np.float64(x))(np.float64(x))


def test_only_doubles_need_exact_doubles(run_lacking):
    assert run_lacking("shaderSignedZeroInfNanPreserveFloat64", negate_floats) == ["any"]


@pytest.mark.parametrize(
    ("source", "result", "widths"),
    [
        ("int32", "int64", []),
        ("float32", "int32", [32]),
        ("int32", "float64", [64]),
        ("float32", "float64", [32, 64]),
    ],
)
def test_a_kernel_asks_for_exact_floats_in_the_widths_that_it_uses(source, result, widths):
    (code,) = compiled(lambda t: ops.cast(t, result), np.zeros(4, source))._executor.device_code()
    execution_mode, preserving = struct.pack("<I", 4 << 16 | 16), struct.pack("<I", 4461)
    found = re.findall(re.escape(execution_mode) + b"...." + re.escape(preserving) + b"(.)", code, re.DOTALL)
    assert sorted(map(ord, found)) == widths


def test_special_doubles_are_kept():
    x, y = np.float64(np.meshgrid(*[[0, -0.0, np.inf, -np.inf, np.nan, -1]] * 2))
    model = compiled(lambda p, q: ir.Tuple([p * q, p + q, p - p]), x, y)
    with np.errstate(invalid="ignore"):
        for got, want in zip(model(x, y), [x * y, x + y, x - x], strict=True):
            assert_array_equal(got, want)
            assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
