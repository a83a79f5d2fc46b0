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
from native import ROOT, call

PAGES = sorted(str(page.relative_to(ROOT)) for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks_of(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def first_block(page, language):
    return blocks_of(page, language)[0]


@pytest.mark.parametrize("source", ["onnx", "tensorflow", "tflite"])
def test_the_operator_list_is_the_importers(source):
    """To bring one up to date, run tools/list_operators.py."""
    listed = re.search(r"## Operators\n(.*?)\n##", (ROOT / f"docs/{source}.md").read_text(), re.DOTALL)[1]
    assert re.findall(r"\w+(?:\.\w+)*", listed) == getattr(_core, f"{source}_operators")()


def test_the_languages_operators_and_prelude_are_listed():
    page = (ROOT / "docs/operators.md").read_text()
    assert runpy.run_path(ROOT / "tools/list_operators.py")["reference"]() in page
    listed = " ".join(re.findall(r"^\| `([\w. ]+)` \|", page, re.MULTILINE)).split()
    assert sorted(name for name in listed if "." not in name) == _core.op_names()
    for _, names, _, meaning, _ in _core.operator_reference():
        assert all(_core.describe_op(op)[2] == _core.describe_op(names.split()[0])[2] for op in names.split())
        assert "." in names or meaning in getattr(ferrule.ops, names.split()[0]).__doc__
    table = re.search(r"\| For \| Definitions.*?\n\n", (ROOT / "docs/language.md").read_text(), re.DOTALL)[0]
    assert sorted(re.findall(r"`([a-z]\w+)`", table)) == sorted(ir.prelude().functions)


@pytest.mark.parametrize(
    "page",
    ["language", "extending", "tensorflow", "kernels", "scheduling-a-matmul", "gpus", "tvm", "precision"],
)
def test_the_examples_hold(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = blocks_of(f"docs/{page}.md", "python")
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
    call("c++", "demo.cc", *flags, "-o", "demo.so", cwd=tmp_path)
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


@pytest.fixture
def users_folder(tmp_path, monkeypatch, rng):
    """Has the files that the docs speak of. Gives the model's input, whose negative is its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    g, x = Graph(), normal(rng, 1, 3, 4, 5)
    g.Neg(g.input(x, ["n", 3, 4, 5], "x"))
    g.nodes[0].output[0] = "y"
    onnx.save(g.model("y"), "model.onnx")
    np.save("x.npy", x)
    Path("examples").symlink_to(ROOT / "examples")
    Path("script.py").write_text("import tvm\nassert tvm.cpu().exist")
    Path("app.py").write_text("import onnxruntime\nassert onnxruntime.InferenceSession('model.onnx').model")
    for name, text in zip(("main.c", "standalone.c"), blocks_of("docs/deployment.md", "c"), strict=True):
        Path(name).write_text(text)
    return x


def save_tensorflow_models():
    import tensorflow as tf

    module = tf.Module()
    module.f = tf.function(tf.negative, [tf.TensorSpec([2])])
    tf.saved_model.save(module, "saved_model", module.f)
    with tf.Graph().as_default() as graph:
        picture = tf.io.decode_jpeg(tf.compat.v1.placeholder(tf.string, []), 3, name="DecodeJpeg")
        tf.nn.softmax(tf.cast(picture, tf.float32), name="softmax")
    Path("frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())


@pytest.mark.parametrize("page", ["README.md", "docs/usage.md", "docs/onnxruntime.md"])
def test_the_first_examples(users_folder, page):
    names = {"ferrule": ferrule, "x": users_folder}
    exec(first_block(page, "python"), names)
    assert_close([names["y"]], [-users_folder])


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks_of(page, "sh") and page != "CONTRIBUTING.md"]
)
def test_the_commands_run(users_folder, page):
    """test_packages.py, test_ray.py and test_deploy.py run those that build Ferrule or need a cluster."""
    script = "".join(
        block for block in blocks_of(page, "sh") if not re.search(r"\./dev|--ray|FERRULE_COMPILER", block)
    )
    if "x86-64-v3" in script and "x86-64-v3" not in subprocess.getoutput("ld.so --help | grep supported"):
        pytest.skip("this CPU lacks AVX2")
    if "saved_model" in script:
        save_tensorflow_models()
    assert script
    call("sh", "-ec", script)
    if "out.npz" in script:
        assert_close([np.load("out.npz")["y"]], [-users_folder])


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    text = re.sub("(?s)```.*?```|`.*?`", "", (ROOT / page).read_text())
    for path, _, heading in (link.partition("#") for link in re.findall(r"]\((?!http)(\S+?)\)", text)):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists()
        if heading:
            titles = re.findall("(?m)^#+ (.*)", target.read_text())
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_demo_works_offline(tmp_path, monkeypatch):
    for name, value in {"HF_HUB_OFFLINE": "1", "HF_HOME": tmp_path, "PYTHONPATH": ROOT / "bench"}.items():
        monkeypatch.setenv(name, str(value))
    arguments = [sys.executable, ROOT / "examples/similarity.py", "red wine", "cold tea", "some red wine"]
    report = subprocess.check_output(arguments, text=True)
    assert "offline" in report
    assert report.index("some red wine") < report.index("cold tea")
