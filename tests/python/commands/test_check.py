"""`ferrule check`.

No model is known on which Ferrule is wrong, so the differences here are ones that the docs describe.
"""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf
import torch

from command import COMMAND, ferrule
from graphs import Graph
from native import ROOT
from tf_checks import v1


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def failed_check(*arguments):
    """What is said of the unoptimised model, and of the framework."""
    ended = subprocess.run([COMMAND, "check", *arguments], capture_output=True, text=True, check=False)
    assert ended.returncode == 1, ended.stdout
    assert "the results differ" in ended.stderr
    return ended.stdout.split("\n\n")[1:]


def cancelling(large):
    """Summed in order, each row gives about 1. Summed in vector lanes, its large terms meet each other.

    The small ones then survive, or the large ones overflow.
    """
    return np.tile([large, 1.0, -large, 1.0], (3, 64))


def test_onnx():
    np.save("x.npy", cancelling(1e30))
    g = Graph()
    y = g.ReduceSum(g.Neg(g.Neg(g.input(cancelling(1e30)))), [1], name="culprit")
    onnx.save(g.model(g.Neg(g.Transpose(y)), "t0"), "m.onnx", save_as_external_data=True)

    said = ferrule("check", "m.onnx")
    assert said.count("agrees") == 4
    assert "against ONNX Runtime" in said
    assert ferrule("check", "m.onnx", "--output-name", "t1").count('agrees   "t1": equal') == 2
    own = failed_check("m.onnx", "--input", "x.npy")[0]
    assert 'DIFFERS  "t4": relative error' in own
    assert 'agrees   "t0"' in own
    assert 'first at node "culprit" (ReduceSum)' in own


@pytest.mark.parametrize(
    ("large", "line", "how"),
    [(1.0, 3, "relative error"), (1e30, 7, "relative error"), (1e308, 7, "3 of 3 elements differ by a NaN")],
)
def test_the_step_that_is_named_accounts_for_the_outputs_error(large, line, how):
    """Line 3 rounds differently. Line 4 is far off, but to no effect, as its result is all but dropped."""
    Path("m.txt").write_text("""ferrule 1
        fn @main(%x: f64[3, 3000], %unstable: f64[3, 256], %rows: f64[3, 256]) {
          %rounded = sum(%x, axis=[1])
          %far_off = sum(%unstable, axis=[1])
          %both = add(%rounded, mul(%far_off, 1e-30))
          %negated = neg(%rows)
          %total = sum(%negated, axis=[1])
          return neg(add(%total, %both))
        }""")
    np.save("unstable.npy", cancelling(1e30))
    np.save("rows.npy", cancelling(large))
    np.save("x.npy", np.random.default_rng(0).normal(size=(3, 3000)))
    inputs = [f"--input={name}={name}.npy" for name in ("x", "unstable", "rows")]
    assert re.search(f"first at line {line}.*: {how}", failed_check("m.txt", *inputs, "--tolerance", "0")[0])


@pytest.mark.parametrize("culprit", ["slight", "large", "infinite"])
def test_the_node_that_is_named_accounts_for_the_difference_from_the_framework(culprit):
    """Ferrule draws other random numbers than ONNX Runtime."""
    g = Graph()
    x = g.input(np.ones(500, np.float32))
    y = g.Add(g.Abs(x), g.RandomNormalLike(x, seed=1.0, scale=0.002), name="slight")
    if culprit == "large":
        y = g.Sin(g.Mul(y, 1e4), name="large")
    if culprit == "infinite":
        y = g.Log(g.Sub(y, g.Mul(g.Abs(x), 0.999), name="large"), name="infinite")
    onnx.save(g.model(g.Neg(g.Neg(y))), "m.onnx")
    named = {"slight": "RandomNormalLike"}.get(culprit, culprit)
    assert f'first at node "{named}' in failed_check("m.onnx")[1]


def test_a_difference_from_the_framework_alone():
    g = Graph()
    y = g.Relu(g.input(np.ones(50, np.float32)))
    onnx.save(g.model(g.Neg(g.Add(y, g.RandomNormalLike(y, seed=1.0, name="dice")))), "m.onnx")
    own, framework = failed_check("m.onnx")
    assert "DIFFERS" not in own
    assert 'first at node "dice" (RandomNormalLike)' in framework


@pytest.mark.parametrize("form", ["graph.pb", "saved", "trained.meta"])
def test_tensorflow(rng, form):
    x, filters = cancelling(1e30), rng.normal(size=50)
    np.save("x.npy", x)

    def network(x, weights):
        drawn = tf.random.normal([50], dtype=tf.float64, seed=1) * weights * x[0, 1]
        return -tf.reduce_sum(-x, 1, name="unstable"), -tf.math.log(drawn, name="culprit")

    if form == "saved":
        module = tf.Module()
        module.weights = tf.Variable(filters)
        module.f = tf.function(lambda x: network(x, module.weights), [tf.TensorSpec(x.shape, tf.float64)])
        tf.saved_model.save(module, form, module.f)
    else:
        with tf.Graph().as_default() as graph, v1.Session() as session:
            network(
                v1.placeholder(tf.float64, x.shape, "x"),
                filters if form == "graph.pb" else v1.Variable(filters),
            )
            Path("graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
            if form != "graph.pb":
                session.run(v1.global_variables_initializer())
                v1.train.Saver().save(session, "./trained")
    own, framework = failed_check(form, "--input", "x.npy")
    assert "against TensorFlow" in framework
    assert 'unstable" (Sum)' in own
    assert 'culprit" (Log)' in framework


def test_pytorch():
    class Rounds(torch.nn.Module):
        def forward(self, x, scale):
            return {"same": x * scale, "sum": x.abs().cos().cumsum(1).neg()}

    torch.export.save(torch.export.export(Rounds(), (torch.ones(2, 3000), 2)), "m.pt2")
    assert ferrule("check", "m.pt2").count("agrees") == 4
    framework = failed_check("m.pt2", "--tolerance", "2e-7")[1]  # PyTorch carries a running sum in doubles.
    assert 'agrees   "same": equal' in framework
    assert 'first at node "cumsum"' in framework


def test_an_error_from_python_has_no_traceback():
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(2),)), "m.pt2")
    message = ferrule("check", "m.pt2", "--shape", "input=3", status=1)
    assert message.startswith("error: axis 0 of input 'input' was exported with the fixed size 2")


def test_a_loop_is_one_step_and_a_program_has_no_framework(rng):
    Path("m.txt").write_text("""ferrule 1 use prelude
        fn @main(%x: f32[40, 300], %n: i64[]) {
          %y = @iterate(fn(%v) { return neg(%v) }, %n, %x)
          return neg(sum(%y, axis=[1]))
        }""")
    assert "Ferrule's own language" in ferrule("check", "m.txt")
    assert "first at line 4" in failed_check("m.txt", "--tolerance", "0")[0]


def test_a_framework_that_is_absent_or_fails_is_named():
    g = Graph()
    onnx.save(g.model(g.Erf(g.input(np.ones(2)))), "m.onnx")  # ONNX Runtime has no Erf for doubles.
    assert "onnxruntime cannot run it" in ferrule("check", "m.onnx")
    Path("sitecustomize.py").write_text("import sys; sys.modules['onnxruntime'] = None")
    without = os.environ | {"PYTHONPATH": f".:{os.environ.get('PYTHONPATH', '')}"}
    assert "onnxruntime is not installed" in ferrule("check", "m.onnx", env=without)
    assert b"Python package" in subprocess.check_output([ROOT / "build/bin/ferrule", "check", "m.onnx"])


def test_what_cannot_be_checked():
    Path("m.txt").write_text("ferrule 1 fn @main(%x: f32[2]) { return neg(%x) }")
    ferrule("compile", "m.txt")
    assert "check its source model" in ferrule("check", "m.frl", status=1)
    assert "choose another" in ferrule("check", "m.txt", "--executor", "debug", status=1)
