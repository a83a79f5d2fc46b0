"""The docs' lists and examples are true."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

import ferrule
from ferrule import _core
from graphs import Graph, assert_close, normal

ROOT = Path(__file__).parents[2]


def first_block(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_operator_list_is_the_importers():
    listed = re.search(r"## Operators\n(.*?)\n##", (ROOT / "docs/onnx.md").read_text(), re.DOTALL)[1]
    assert re.findall(r"\w+", listed) == _core.onnx_operators()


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
