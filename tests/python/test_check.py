"""`ferrule check`.

No model is known on which Ferrule is wrong, so the differences here are ones that the docs describe.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf
import torch

from graphs import Graph, normal
from native import ROOT
from test_command import COMMAND, ferrule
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


def save_picture_with_an_infinity(rng, *shape):
    """Winograd's algorithm turns it into NaNs."""
    x = normal(rng, *shape)
    x.flat[x.size // 2 + 200] = np.inf
    np.save("x.npy", x)
    return x


def test_onnx(rng):
    g = Graph()
    y = g.Abs(g.Neg(g.input(save_picture_with_an_infinity(rng, 1, 64, 28, 28))))
    y = g.Conv(y, normal(rng, 64, 64, 3, 3), pads=[1] * 4, name="culprit")
    onnx.save(g.model(g.Neg(g.Tanh(g.Transpose(y))), "t0"), "m.onnx", save_as_external_data=True)

    said = ferrule("check", "m.onnx")
    assert said.count("agrees") == 4
    assert "against ONNX Runtime" in said
    assert ferrule("check", "m.onnx", "--input", "x.npy", "--no-winograd").count("agrees") == 4
    assert ferrule("check", "m.onnx", "--output-name", "t1").count('agrees   "t1": equal') == 2
    for report in failed_check("m.onnx", "--input", "x.npy"):
        assert 'DIFFERS  "t5"' in report
        assert 'agrees   "t0"' in report
        assert 'first at node "culprit" (Conv)' in report
    assert all("relative error" in report for report in failed_check("m.onnx", "--tolerance", "1e-12"))


def test_a_difference_from_the_framework_alone():
    g = Graph()
    y = g.Relu(g.input(np.ones(50, np.float32)))
    onnx.save(g.model(g.Neg(g.Add(y, g.RandomNormalLike(y, seed=1.0, name="dice")))), "m.onnx")
    own, framework = failed_check("m.onnx")
    assert "DIFFERS" not in own
    assert 'first at node "dice" (RandomNormalLike)' in framework


@pytest.mark.parametrize("form", ["graph.pb", "saved", "trained.meta"])
def test_tensorflow(rng, form):
    x, filters = save_picture_with_an_infinity(rng, 1, 28, 28, 64), normal(rng, 3, 3, 64, 64)

    def network(x, weights):
        return tf.tanh(tf.nn.conv2d(tf.abs(x), weights, 1, "SAME", name="culprit"))

    if form == "saved":
        module = tf.Module()
        module.weights = tf.Variable(filters)
        module.f = tf.function(lambda x: network(x, module.weights), [tf.TensorSpec(x.shape)])
        tf.saved_model.save(module, form, module.f)
    else:
        with tf.Graph().as_default() as graph, v1.Session() as session:
            network(
                v1.placeholder(tf.float32, x.shape, "x"),
                filters if form == "graph.pb" else v1.Variable(filters),
            )
            Path("graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
            if form != "graph.pb":
                session.run(v1.global_variables_initializer())
                v1.train.Saver().save(session, "./trained")
    own, framework = failed_check(form, "--input", "x.npy")
    assert "against TensorFlow" in framework
    assert 'culprit" (Conv2D)' in own
    assert 'culprit" (Conv2D)' in framework


def test_pytorch():
    class Rounds(torch.nn.Module):
        def forward(self, x, scale):
            return {"same": x * scale, "sum": x.abs().cos().cumsum(1).neg()}

    torch.export.save(torch.export.export(Rounds(), (torch.ones(2, 3000), 2)), "m.pt2")
    assert ferrule("check", "m.pt2").count("agrees") == 4
    framework = failed_check("m.pt2", "--tolerance", "2e-7")[1]  # PyTorch carries a running sum in doubles.
    assert 'agrees   "same": equal' in framework
    assert 'first at node "cumsum"' in framework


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
