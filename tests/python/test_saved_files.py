"""Files as earlier releases wrote them, and as people save them."""

import json
import os
import platform
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule
from devices import why_missing
from ferrule import ir
from graphs import assert_close
from native import ROOT
from test_command import ferrule as command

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


@saved("text-*", "json-*")
def test_text_and_json(path):
    check_layer(ferrule.compile(path, entry="layer"))
    check_main(ferrule.compile(path))


@saved("*.frl")
def test_artifacts(path):
    if path.name.startswith("vulkan") and (why_missing("vulkan") or platform.machine() != "x86_64"):
        pytest.skip("it needs Vulkan on x86-64")
    (check_main if path.name.startswith("vm") else check_layer)(ferrule.load(path))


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
        (lambda path: np.savez("x", X) or Path("x.npz").rename(path), ".npz archive"),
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
