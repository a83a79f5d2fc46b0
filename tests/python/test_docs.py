"""The docs' lists and examples are true."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
from ferrule import _core, ir
from graphs import Graph, assert_close, normal

ROOT = Path(__file__).parents[2]


def first_block(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


@pytest.mark.parametrize("source", ["onnx", "tensorflow"])
def test_the_operator_list_is_the_importers(source):
    """To bring one up to date, run tools/list_operators.py."""
    listed = re.search(r"## Operators\n(.*?)\n##", (ROOT / f"docs/{source}.md").read_text(), re.DOTALL)[1]
    assert re.findall(r"\w+(?:\.\w+)*", listed) == getattr(_core, f"{source}_operators")()


def test_the_languages_operators_and_prelude_are_listed():
    rows = re.findall(r"^\| `([\w ]+)` \|(.*)\|$", (ROOT / "docs/operators.md").read_text(), re.MULTILINE)
    listed = {op: re.findall(r"`(\w+)`", attrs) for names, attrs in rows for op in names.split()}
    assert sorted(listed) == _core.op_names()
    for op, attrs in listed.items():
        assert attrs == list(_core.describe_op(op)[2]) or op.startswith(("packed", "winograd"))
    table = re.search(r"\| For \| Definitions.*?\n\n", (ROOT / "docs/language.md").read_text(), re.DOTALL)[0]
    assert sorted(re.findall(r"`([a-z]\w+)`", table)) == sorted(ir.prelude().functions)


@pytest.mark.parametrize(
    "page", ["language", "extending", "tensorflow", "kernels", "scheduling-a-matmul", "gpus", "tvm"]
)
def test_the_examples_hold(page, tmp_path):
    blocks = re.findall("```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    assert blocks
    assert all("assert " in block for block in blocks)
    (tmp_path / "page.py").write_text("\n".join(blocks))
    runpy.run_path(str(tmp_path / "page.py"))


def test_the_plugin_in_the_docs(tmp_path):
    (tmp_path / "demo.cc").write_text(first_block("docs/extending.md", "cpp"))
    flags = [
        "-std=c++20",
        "-shared",
        "-fPIC",
        f"-I{ROOT}/include",
        f"-L{ROOT}/build/lib",
        "-lferrule_runtime",
    ]
    subprocess.run(["c++", "demo.cc", *flags, "-o", "demo.so"], cwd=tmp_path, check=True)
    ferrule.load_plugin(tmp_path / "demo.so")
    counter = ferrule.get_function("demo.make")()
    assert [ferrule.get_function("demo.add")(counter, n) for n in (2, 3)] == [2, 5]


def test_the_json_example():
    n = ir.size("n")
    loaded = ir.from_json(first_block("docs/text-form.md", "json"))
    assert ir.to_json(loaded).count('"n"') == 1
    assert loaded["shape"].dims == (loaded["size"],)
    assert ir.structural_equal(loaded["shape"], ir.ShapeType([n]), pair_free=True)


def test_the_text_form_example(rng):
    x = normal(rng, 5, 2)
    weights = np.exp(np.maximum(x @ np.float32([[1, 0, -1], [0.5, 2, 0]]), 0))
    # As Windows would save it.
    text = b"\xef\xbb\xbf" + first_block("docs/text-form.md", "text").replace("\n", "\r\n").encode()
    for shapes in (None, {"x": (5, 2)}):
        model = ferrule.compile(text, shapes=shapes)
        assert model.outputs[0].name == "probabilities"
        assert_close(model.run({"x": x}), [weights / weights.sum(1, keepdims=True)])


def test_the_usage_examples(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    g, x = Graph(), normal(rng, 1, 3, 4, 5)
    onnx.save(g.model(g.Neg(g.input(x, ["n", 3, 4, 5], "x"))), "model.onnx")
    np.save("x.npy", x)
    for page in ("README.md", "docs/usage.md"):
        names = {"ferrule": ferrule, "x": x}
        exec(first_block(page, "python"), names)
        assert_close([names["y"]], [-x])
    if "x86-64-v3" in subprocess.getoutput("ld.so --help | grep supported"):
        subprocess.run(["sh", "-ec", first_block("docs/usage.md", "sh")], check=True, capture_output=True)
        assert_close([np.load("out.npz")["t0"]], [-x])


def test_the_demo_works_offline(tmp_path, monkeypatch):
    for name, value in {"HF_HUB_OFFLINE": "1", "HF_HOME": tmp_path, "PYTHONPATH": ROOT / "bench"}.items():
        monkeypatch.setenv(name, str(value))
    arguments = [sys.executable, ROOT / "examples/similarity.py", "red wine", "cold tea", "some red wine"]
    report = subprocess.check_output(arguments, text=True)
    assert "offline" in report
    assert report.index("some red wine") < report.index("cold tea")
