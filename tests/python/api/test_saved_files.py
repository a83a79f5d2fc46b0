"""Files as earlier releases wrote them, and as people save them."""

import json
import os
import pickle
import platform
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import ferrule
from command import ferrule as command
from devices import why_missing
from ferrule import ir, tvm
from ferrule.tvm._libraries import Module
from ferrule.tvm.contrib import graph_executor
from graphs import assert_close
from native import ROOT, needs_x86

SAVED = ROOT / "tests/saved"
X = np.float32([[1, 2, 3], [0, 4, -1]])


def saved(*patterns):
    paths = sorted(path for pattern in patterns for path in SAVED.glob(pattern))
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def layer(x):
    scores = np.exp(x @ np.float32([[1, 0], [-1, 0.5], [2, 0]]) + np.float32([0, 1]))
    return [scores / scores.sum(1, keepdims=True), scores.argmax(1)]


def check_layer(model):
    assert [port.name for port in model.inputs + model.outputs] == ["x", "y", "best"]
    assert_close(model.run({"x": X}), layer(X))


def check_main(model):
    slots, total, calls, counted = model([8, 24], 3)
    assert_array_equal(slots, [[8, 24], [1, 3]])
    assert (total, calls, counted.tolist()) == (33, 3, [0, 1, 2])


def ramp(dtype, *shape):
    """The samples' weights: whole numbers from -125 to 125, which no random generator has to repeat."""
    return (np.arange(np.prod(shape)) ** 2 % 251 - 125).reshape(shape).astype(dtype)


def convolved(x, w):
    return np.einsum("nchwij,ocij->nohw", sliding_window_view(x, w.shape[2:], (2, 3)), w)


def check_functions(model):
    _, b, c = x = np.float32([[1, 2], [3, 4], [5, 6]])
    rows, length, joined, unset, stacked, key = model(x, -1, 7)
    assert_array_equal(rows, [-c, b, c])
    assert length == 3
    assert_array_equal(joined, np.concatenate([-c, b, c]))
    assert_array_equal(unset, [0, 0])
    assert_array_equal(stacked, [c, c, unset, unset, -c])
    assert model(x, -1, 7)[-1] != key
    assert pickle.loads(pickle.dumps(model))(x, -1, 7)[-1] == key  # Each model starts the same series.


def check_cpus(model):
    assert_close([model(X)], [np.arctan(X @ ramp(np.float32, 3, 20) / 128)])


def check_integer(model):
    x = ramp(np.int8, 1, 8, 5, 5).view(np.uint8)
    image, product = model(x)
    assert_array_equal(image, convolved(x - np.int32(3), ramp(np.int32, 6, 8, 3, 3)), strict=True)
    assert_array_equal(product, (x.reshape(5, 40) - np.int32(3)) @ ramp(np.int32, 40, 7), strict=True)


def check_winograd(model):
    x = ramp(np.float32, 1, 32, 28, 28)
    want = convolved(x, ramp(np.float64, 32, 32, 3, 3) / 128).astype(np.float32)
    assert np.linalg.norm(model(x) - want) < 1e-5 * np.linalg.norm(want)  # Its transforms round too.


def check_narrow(model):
    x, cache = ramp(np.float32, 1, 32, 28, 28), np.zeros((4, 3), np.float32)
    want = convolved(x, ramp(np.float64, 32, 32, 3, 3) / 128).astype(np.float32)
    image, updated = model.run({"x": x, "cache": cache}, donate=["cache"])
    assert np.linalg.norm(image - want) < 1e-5 * np.linalg.norm(want)
    assert np.shares_memory(updated, cache)
    assert_array_equal(updated, [[0] * 3, [0] * 3, [1, 2, 3], [0] * 3])


def check_shuffles(model):
    x = ramp(np.float32, 4, 128)
    assert_array_equal(model(x), x.sum(1))


def check_language_model(model):
    """The tokens are those that transformers gave."""
    reply = ferrule.llm.LanguageModel(model).generate([{"role": "user", "content": "Why?"}], 8)
    assert "".join(reply)
    assert reply.tokens == [289] * 7 + [216]


# By the first word of a sample's name.
ARTIFACT_CHECKS = {
    "graph": check_layer,
    "vulkan": check_layer,
    "shuffles": check_shuffles,
    "vm": check_main,
    "functions": check_functions,
    "cpus": check_cpus,
    "integer": check_integer,
    "winograd": check_winograd,
    "narrow": check_narrow,
    "llm": check_language_model,
}


@saved("text-*", "json-*")
def test_text_and_json(path):
    check_layer(ferrule.compile(path, entry="layer"))
    check_main(ferrule.compile(path))


@saved("*.frl")
def test_artifacts(path):
    kind = path.name.partition("-")[0]
    if kind in ("vulkan", "shuffles") and why_missing("vulkan"):
        pytest.skip("it needs Vulkan")
    if platform.machine().encode() not in path.read_bytes():
        pytest.skip("it has no kernels for this architecture")
    ARTIFACT_CHECKS[kind](ferrule.load(path))


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("cpus-7.frl", ["x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64"]),
        ("integer-7.frl", ["packed_conv", "packed_matmul", "x86-64-v4+vnni", "aarch64+dotprod"]),
        ("winograd-7.frl", ["winograd"]),
        ("narrow-8.frl", ["winograd", "quant_decode", "scatter_nd"]),
    ],
)
def test_a_sample_holds_what_it_is_named_for(name, parts):
    listing = command("inspect", SAVED / name, "--kernels")
    assert [part for part in parts if part not in listing] == []


def test_each_runtime_function_is_called_by_a_sample():
    """A saved model calls them by name, so each has to keep its name, its arguments and its meaning."""
    samples = b"".join(path.read_bytes() for path in SAVED.glob("*.frl"))
    names = [name for name in ferrule.function_names() if name.startswith("ferrule.")]
    assert names
    assert [name for name in names if len(name).to_bytes(8, "little") + name.encode() not in samples] == []


@needs_x86
@saved("library-graph-*")
def test_a_library_for_the_graph_executor(path):
    module = graph_executor.GraphModule(tvm.runtime.load_module(path)["default"](tvm.cpu()))
    module.run(x=X)
    assert_array_equal(module.get_output(0).numpy(), X @ ramp(np.float32, 4, 3).T)


@needs_x86
@saved("library-vm-*")
def test_a_library_for_the_virtual_machine(path):
    """Its function puts the square of a number before a list, which it reverses."""
    prelude, adt = tvm.relay.Prelude(), tvm.runtime.container.ADT
    given = adt(prelude.nil.tag, [])
    for number in (2, 1):
        given = adt(prelude.cons.tag, [np.array(number, np.int32), given])
    rest = tvm.runtime.vm.VirtualMachine(tvm.runtime.load_module(path), tvm.cpu()).run(given, 3)
    for number in (9, 2, 1):
        assert (rest.tag, rest[0].numpy()) == (prelude.cons.tag, number)
        rest = rest[1]
    assert rest.tag == prelude.nil.tag


@needs_x86
@saved("library-kernels-*")
def test_a_library_of_kernels(path):
    out = tvm.nd.empty((3,))
    tvm.runtime.load_module(path)["scaled"](tvm.nd.array(X[1]), 0.5, out)
    assert_array_equal(out.numpy(), X[1] * 0.5 + 1)


def test_each_kind_of_library_has_its_sample_and_its_version_is_in_the_docs(tmp_path):
    x = tvm.relay.var("x", shape=(2,))
    tvm.relay.build(tvm.IRModule.from_expr(-x), "llvm").export_library(tmp_path / "m.so")
    version = json.loads(zipfile.Path(tmp_path / "m.so", "manifest.json").read_text())["version"]
    assert {path.name for path in SAVED.glob("library-*")} >= {
        f"library-{kind}-{version}.zip" for kind in Module._kinds
    }
    assert f"archive](tvm.md) | {version} |" in (ROOT / "docs/compatibility.md").read_text()


@saved("tuning-*")
def test_a_tuning_log_still_steers_the_compile(path):
    options = ["--entry", "layer", "--target", "x86-64-v2", "--shape", "x=64,3", "--ir", "optimized"]
    assert "tile_rows=4" in command("inspect", SAVED / "text-1.txt", *options, "--tuning", path)
    assert "tile_rows=4" not in command("inspect", SAVED / "text-1.txt", *options)


def test_each_version_that_is_written_has_its_sample_and_is_in_the_docs(tmp_path):
    module = ir.parse((SAVED / "text-1.txt").read_text())
    ferrule.compile(module).save(tmp_path / "m.frl")
    command("tune", SAVED / "text-1.txt", "--entry", "layer", "--budget", "0", "--tuning", tmp_path / "log")
    for sample, row, version in [
        ("vm-{}.frl", "`.frl`", int.from_bytes((tmp_path / "m.frl").read_bytes()[8:16], "little")),
        ("text-{}.txt", "(text-form.md)", ir.to_text(module).split()[1]),
        ("json-{}.json", "#json)", json.loads(ir.to_json(module))["ferrule"]),
        ("tuning-{}.jsonl", "#the-log)", json.loads((tmp_path / "log").read_text())["version"]),
    ]:
        assert (SAVED / sample.format(version)).exists()
        assert f"{row} | {version} |" in (ROOT / "docs/compatibility.md").read_text()


@pytest.mark.parametrize("name", ["text-1.txt", "json-1.json"])
def test_text_as_editors_save_it(name):
    text = (SAVED / name).read_text()
    if name.endswith("json"):
        text = json.dumps(json.loads(text), indent=2)
    else:
        text = "# The first line is a comment, with é.\n" + text
    for changed in (
        text.replace("\n", "\r\n"),
        text.replace("\n", "\r"),
        "\n " + text.replace("  ", "\t").rstrip(),
    ):
        for encoding in ("utf-8", "utf-8-sig"):
            check_layer(ferrule.compile(changed.encode(encoding), entry="layer"))
    for encoding in ("utf-16", "utf-32", "utf-16-le", "utf-16-be"):
        with pytest.raises(ferrule.FormatError, match=r"(?s)UTF-16.*save it as UTF-8"):
            ferrule.compile(text.encode(encoding))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_arrays_as_numpy_saves_them_at_odd_paths(tmp_path, monkeypatch, version):
    monkeypatch.chdir(tmp_path)
    for name, array in {
        "a=b, c.npy": np.asfortranarray(X),
        os.fsdecode(b"\xff \n'$x"): X.astype(">f4", "F"),
    }.items():
        with open(name, "wb") as file:
            np.lib.format.write_array(file, array, version)
        command("run", SAVED / "graph-7.frl", "--input", f"x={name}", "-o", f"{name}.npz")
        assert_close(np.load(f"{name}.npz").values(), layer(X))


def save_header(path, shape):
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda path: np.save(path, X.astype(float)), "dtype float64, but the model takes float32"),
        (lambda path: np.save(path, X.astype(object)), "not supported"),
        (lambda path: np.save(path, np.zeros(2, "f4,i4")), "structured"),
        (lambda path: save_header(path, (0, 2**40, 2**40)), "impossible shape"),
        (lambda path: np.savetxt(path, X), "not a .npy file"),
        (
            lambda path: np.savez("x", a=X, b=X) or Path("x.npz").rename(path),
            "names none of the model's inputs",
        ),
        (
            lambda path: np.save(path, X) or path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n")),
            "more than",
        ),
    ],
)
def test_arrays_that_cannot_be_used_say_why(tmp_path, monkeypatch, save, message):
    monkeypatch.chdir(tmp_path)
    save(Path("x.npy"))
    assert message in command("run", SAVED / "graph-7.frl", "--input", "x.npy", status=1)
