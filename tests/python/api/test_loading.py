"""A model stands apart from the files that it came from, and asks little of the system."""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import ferrule
from ferrule import ir
from graphs import Graph, normal
from native import ROOT, call

ONES = np.ones((1, 64), np.float32)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scaling(k):
    """It has `k` both in its weights and in its code."""
    x = ir.Var("x", ir.TensorType(ONES.shape, "float32"))
    return ir.Function([x], (x @ np.full((64, 64), k / 64, np.float32), x * k))


def assert_scales(model, k):
    assert_array_equal(model(ONES), [ONES * k] * 2)


def save_scalings():
    for k in (2, 3):
        ferrule.compile(scaling(k), cache=False).save(f"{k}.frl")


def holds_on(folder):
    """The process's descriptors and mappings of files in `folder`."""
    targets = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    return [line for line in targets + Path("/proc/self/maps").read_text().split() if str(folder) in line]


def scribble_on(*paths):
    for path in paths:
        with open(path, "r+b") as file:
            file.write(b"\x41" * os.path.getsize(path))


def python(script, **variables):
    return call(sys.executable, "-c", f"import os, numpy as np, ferrule\n{script}", env=variables).decode()


# ---- Saved models ----


@pytest.mark.parametrize("verify", [True, False])
def test_whatever_happens_to_the_file(verify):
    save_scalings()
    model = ferrule.load("2.frl", verify=verify)
    shutil.copyfile("3.frl", "2.frl")
    assert_scales(model, 2)
    assert_scales(ferrule.load("2.frl"), 3)
    os.truncate("2.frl", 0)
    assert_scales(model, 2)
    model.save("2.frl")
    assert_scales(ferrule.load("2.frl"), 2)


def test_whatever_happens_to_the_cache(cache_folder):
    ferrule.compile(scaling(2))
    (entry,) = cache_folder.iterdir()
    written = entry.stat().st_ino
    model = ferrule.compile(scaling(2))
    assert entry.stat().st_ino == written  # It was found, not compiled again.
    assert holds_on(cache_folder) == []
    scribble_on(entry)
    assert_scales(model, 2)


def test_models_hold_no_descriptors():
    save_scalings()
    before = os.listdir("/proc/self/fd")
    models = [ferrule.load("2.frl"), ferrule.load("2.frl", mapped=True), ferrule.compile(scaling(2))]
    for model in models:
        assert_scales(model, 2)
    assert os.listdir("/proc/self/fd") == before


@pytest.mark.unsanitized
def test_whatever_happens_to_the_descriptors():
    save_scalings()
    printed = python("""
ones, first = np.ones((1, 64), "f"), ferrule.load("2.frl")
os.closerange(3, 1000)
second, files = ferrule.load("3.frl"), [open("2.frl", "rb") for _ in range(8)]
print(*(y[0, 0] for model in (first, second) for y in model(ones)))
del first, second
print(all(file.read(4) == b"\\x89FRL" for file in files))""")
    assert printed.split() == ["2.0", "2.0", "3.0", "3.0", "True"]


def test_only_a_mapped_model_keeps_its_files_pages(tmp_path):
    save_scalings()
    copied, mapped = ferrule.load("2.frl"), ferrule.load("3.frl", mapped=True)
    assert set(holds_on(tmp_path)) == {str(tmp_path / "3.frl")}
    assert_scales(copied, 2)
    assert_scales(mapped, 3)
    del mapped
    assert holds_on(tmp_path) == []


@pytest.mark.parametrize("mapped", [False, True])
def test_bytes_are_copied(mapped):
    save_scalings()
    whole = Path("2.frl").read_bytes()
    shifted, spread = bytearray(b"-" + whole), np.frombuffer(whole, np.uint8).repeat(2)
    forms = [whole, bytearray(whole), memoryview(shifted)[1:], memoryview(spread)[::2], b"2.frl"]
    models = [ferrule.load(form, mapped=mapped) for form in forms]
    shifted[:] = forms[1][:] = bytes(len(shifted))
    for model in models:
        assert_scales(model, 2)
    for size in (0, 5, 40, len(whole) - 1):
        with pytest.raises(ferrule.FormatError, match=r"the model is (empty|damaged: it is truncated)"):
            ferrule.load(whole[:size], mapped=mapped)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Enough tables, of ragged sizes, for several threads to read. A run gives them all back."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("large") / "m.frl"
    tables = [normal(rng, size) for size in (1_300_001, 7, 40_000, 1_100_000, 1025, 900_003, 600_000)]
    x = ir.Var("x", ir.TensorType((), "float32"))
    ferrule.compile(ir.Function([x], tuple(x * table for table in tables)), cache=False).save(path)
    return path, tables


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 3}, {"verify": False}, {"mapped": True}])
def test_a_large_file_arrives_whole(large, options):
    path, tables = large
    for got, want in zip(ferrule.load(path, **options)(1.0), tables, strict=True):
        assert_array_equal(got, want)


@pytest.mark.parametrize("mapped", [False, True])
def test_damage_is_found_in_any_threads_share(large, mapped):
    shutil.copyfile(large[0], "m.frl")
    content = np.memmap("m.frl", np.uint8)
    for at in range(len(content) - 1, 0, -1_000_003):
        content[at] ^= 1
        with pytest.raises(ferrule.FormatError, match="damaged"):
            ferrule.load("m.frl", threads=3, mapped=mapped)
        content[at] ^= 1


@pytest.mark.unsanitized
@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="it needs huge pages")
def test_weights_ask_for_huge_pages(large):
    def advised_bytes(script):
        listing = python(f'{script}\nprint(open("/proc/self/smaps").read())')
        areas = re.findall(r"(?ms)^Size: +(\d+) kB.*?^VmFlags:(.*?)$", listing)
        return sum(int(size) << 10 for size, flags in areas if "hg" in flags.split())

    path, _ = large
    assert advised_bytes(f"model = ferrule.load({str(path)!r})") - advised_bytes("") >= path.stat().st_size


# ---- Sources ----


@pytest.mark.parametrize("executor", ["auto", "debug"])
@pytest.mark.parametrize("external", [False, True])
def test_a_model_outlives_its_source(rng, tmp_path, executor, external):
    g, table = Graph(), normal(rng, 2000, 4)
    source = g.model(g.Gather(table, g.input(np.array([1999]))))
    onnx.save(source, "m.onnx", save_as_external_data=external, location="m.weights")
    model = ferrule.compile("m.onnx", executor=executor)
    assert holds_on(tmp_path) == []
    scribble_on(*Path().glob("m.*"))
    assert_array_equal(model([1999]), table[1999:])


@pytest.mark.parametrize("external", [False, True])
def test_a_model_that_is_compiled_at_its_calls_outlives_its_source(tmp_path, monkeypatch, external):
    """The import stops at the axes, before it has met the table or the weights of the branches."""
    g, table = Graph(), np.arange(2000, dtype=np.float32)

    def branch(scale):
        inner = Graph()
        graph = inner.model(inner.Identity(table * scale)).graph
        graph.initializer[0].name = graph.node[0].input[0] = f"scaled{scale}"
        graph.output[0].name = graph.node[0].output[0] = f"chosen{scale}"
        return graph

    total = g.ReduceSum(g.input(np.ones((2, 3), np.float32)), g.input(np.array([0, 1])), keepdims=0)
    chosen = g.If(g.input(np.array(True)), then_branch=branch(2), else_branch=branch(3))
    source = g.model(g.Add(g.Add(total, table), chosen))
    onnx.save(source, "m.onnx", save_as_external_data=external, all_tensors_to_one_file=False)
    files = list(tmp_path.iterdir())
    assert len(files) == (4 if external else 1)
    model = ferrule.compile("m.onnx", cache=False)
    assert model.outputs[0].shape is None
    assert holds_on(tmp_path) == []
    scribble_on(*files)
    monkeypatch.chdir("/")
    assert_array_equal(model.run(g.feeds), [6 + table * 3])


def test_a_model_that_is_compiled_at_its_calls_outlives_its_tuning_log():
    shutil.copyfile(ROOT / "tests/saved/tuning-1.jsonl", "log")
    model = ferrule.compile(b"ferrule 1 fn @main(%x) { return neg(%x) }", tuning="log")
    scribble_on("log")
    assert_array_equal(model(ONES), -ONES)


# ---- Sandboxes ----


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    library = tmp_path_factory.mktemp("sandbox") / "sandbox.so"
    call("cc", "-shared", "-fPIC", "-Wall", "-Werror", Path(__file__).with_name("sandbox.c"), "-o", library)
    return lambda script, denied, folder: python(
        script, LD_PRELOAD=str(library), DENIED=denied, TMPDIR=folder
    )


RUN_SAVED = 'print(ferrule.load("2.frl")(np.ones((1, 64), "f"))[1][0, 0])'


@pytest.mark.unsanitized
def test_loading_needs_no_memfd_no_proc_and_no_temporary_folder(sandbox):
    save_scalings()
    assert sandbox(RUN_SAVED, "memfd proc", "absent") == "2.0\n"


@pytest.mark.unsanitized
@pytest.mark.parametrize("denied", ["memfd", "proc", "mprotect", "memfd proc mprotect"])
def test_compiling_saving_and_loading_in_a_sandbox(sandbox, denied):
    os.mkdir("temporary")
    script = """
ferrule.compile(b"ferrule 1 fn @main(%x: f64[]) { return atan(%x) }").save("m.frl")
print(ferrule.load("m.frl")(1.0))"""
    assert float(sandbox(script, denied, "temporary")) == np.pi / 4
    assert os.listdir("temporary") == []


@pytest.mark.unsanitized
def test_a_sandbox_that_leaves_no_way_is_explained(sandbox):
    save_scalings()
    with pytest.raises(RuntimeError, match=r'(?s)FileError.*not run memory as code.*"absent".*--emit shared'):
        sandbox(RUN_SAVED, "memfd mprotect", "absent")
    with pytest.raises(RuntimeError, match=r'FileError.*temporary file in memory, or in "absent"'):
        sandbox('ferrule.compile(b"ferrule 1 fn @main(%x: f32[2]) { return neg(%x) }")', "memfd", "absent")
