import os
import pty
import re
import resource
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from command import COMMAND, INPUTS, ferrule
from ferrule import compile
from graphs import Graph, assert_close, dense_layer, run_peer
from random_graphs import TOLERANCE, RandomGraph


@pytest.fixture(autouse=True)
def want(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, feeds, reference = dense_layer()
    onnx.save(model, "m.onnx")
    np.save("pixels.npy", feeds["pixels"])
    np.save("mask.npy", np.asfortranarray(feeds["mask"]).astype(">f4"))
    return reference(**feeds)


@pytest.mark.parametrize("model", ["m.frl", "m.onnx", "m.txt"])
def test_compile_and_run(want, model):
    ferrule("compile", "m.onnx")
    Path("m.txt").write_text(ferrule("inspect", "m.onnx", "--ir", "optimized", "--weights"))
    ferrule("run", model, *INPUTS, "-o", "out.npz")
    assert_array_equal(np.load("out.npz")["t2"], want, strict=True)
    assert f"{want[0, 0]} {want[0, 1]}" in ferrule("run", model, *INPUTS)


@pytest.mark.parametrize("seed", range(20))
def test_printed_graphs_compile_to_the_same_result(seed):
    graph = RandomGraph(seed)
    model = graph.g.model(*graph.outputs)
    onnx.save(model, "m.onnx")
    text = ferrule("inspect", "m.onnx", "--ir", ["imported", "optimized"][seed % 2], "--weights")
    assert_close(compile(text.encode()).run(graph.g.feeds), run_peer(model, graph.g.feeds), TOLERANCE)


def test_no_output_is_lost_to_another_of_its_name():
    Path("m.txt").write_text('ferrule 1 fn @main() as "y", "y" { return 1, 2 }')
    assert 'two outputs are called "y"' in ferrule("run", "m.txt", "-o", "out.npz", status=1)
    assert not Path("out.npz").exists()


def test_a_compiled_model_refuses_the_options_of_a_compile():
    ferrule("compile", "m.onnx")
    assert "already compiled" in ferrule("run", "m.frl", *INPUTS, "--no-winograd", status=1)


def test_inspect_and_bench():
    ferrule("compile", "m.onnx", "-o", "fixed.frl", "--shape", "pixels=5,8")
    description = ferrule("inspect", "fixed.frl", "--kernels")
    assert '"mask": float32[5, 8]' in description
    assert 'node "Relu2"' in description
    report = ferrule("bench", "m.onnx", "--input", "mask=mask.npy", "--seconds", "0", "--threads", "1")
    assert '"pixels": float32[3, 8]' in report
    assert "over 3 runs on 1 thread" in report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compile", "absent.onnx", "-o", "out"], "absent.onnx"),
        (["compile", "m.onnx", "-o", "m.onnx"], "would overwrite"),
        (["compile", "m.onnx", "--shape", "mask=3,-x", "-o", "out"], "is not like"),
        (["compile", "m.onnx", "--shape", "mask=3,7", "-o", "out"], "do not broadcast"),
        (["run", "m.onnx", "--input", "pixels=pixels.npy", "-o", "out"], 'missing input "mask"'),
        (["run", "m.onnx", "--input", "image=pixels.npy", "-o", "out"], "names none"),
        (["run", "m.onnx", *INPUTS[:3], "mask=m.onnx", "-o", "out"], "not a .npy file"),
        (["run", "m.onnx", *INPUTS[:3], "mask=cut.npy", "-o", "out"], "truncated"),
        (["inspect", "mask.npy"], "numpy array"),
    ],
)
def test_mistakes_leave_no_file(arguments, message):
    Path("cut.npy").write_bytes(Path("mask.npy").read_bytes()[:-1])
    assert message in ferrule(*arguments, status=1)
    assert not Path("out").exists()


def test_a_write_that_fails_keeps_the_earlier_file():
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    onnx.save(dense_layer(256)[0], "large.onnx")
    Path("m.frl").write_text("earlier")
    before = set(Path().iterdir())
    assert "m.frl" in ferrule(
        "compile", "large.onnx", "-o", "m.frl", "--no-cache", status=1, preexec_fn=limit_file_size
    )
    assert Path("m.frl").read_text() == "earlier"
    assert set(Path().iterdir()) == before


def test_names_cannot_reach_the_terminal_as_escapes():
    g = Graph()
    onnx.save(
        g.model(g.Neg(g.input(np.zeros(1, np.float32), ["\x1b[2J"], "\x1b[31m"), name="\x1b[0m")), "m.onnx"
    )
    for flags in (["--kernels"], ["--ir", "imported"]):
        assert "\x1b" not in ferrule("inspect", "m.onnx", *flags)
    np.save("x.npy", np.zeros((2, 2), np.float32))
    assert "\x1b" not in ferrule("run", "m.onnx", "--input", "x.npy", status=1)


def test_a_long_compile_shows_progress_only_on_a_terminal():
    g = Graph()
    y = g.input(np.zeros(700, np.float32))
    for size in range(699, 300, -1):  # Each size needs a kernel of its own.
        y = g.Softmax(g.Slice(y, [0], [size]))
    onnx.save(g.model(y), "long.onnx")
    arguments = [COMMAND, "compile", "long.onnx", "--no-cache"]
    assert subprocess.run(arguments, capture_output=True, check=True).stderr == b""
    screen, terminal = pty.openpty()
    with subprocess.Popen(arguments, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        assert b"ferrule: " in os.read(screen, 100)
        process.kill()
    os.close(screen)


def test_a_program_with_control_flow():
    Path("p.txt").write_text("""ferrule 1 use prelude
        fn @halve(%x: f32[?], %n: i64[]) as "y" { return @iterate(fn(%v) { return div(%v, 2) }, %n, %x) }
        fn @listed(%n: i64[]) { return @range(0, %n) }""")
    np.save("x.npy", np.float32([8, 24]))
    np.save("n.npy", np.int64(3))
    ferrule("compile", "p.txt", "--entry", "halve")
    ferrule("run", "p.frl", "--input", "x=x.npy", "--input", "n=n.npy", "-o", "out.npz")
    assert_array_equal(np.load("out.npz")["y"], np.float32([1, 3]), strict=True)
    assert "executor vm" in ferrule("inspect", "p.frl")
    assert re.search(r"% +3 .*_div", ferrule("profile", "p.frl", "--input", "n=n.npy", "--seconds", "0"))
    assert "use the executor vm" in ferrule(
        "compile", "p.txt", "--entry", "halve", "--executor", "graph", status=1
    )
    assert "gives only tensors" in ferrule("run", "p.txt", "--entry", "listed", "--input", "n.npy", status=1)
    assert "passes only tensors" in ferrule("run", "p.txt", "--entry", "length", status=1)
