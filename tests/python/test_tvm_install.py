"""How `import tvm` comes to give Ferrule, and what happens to names that it does not offer."""

import importlib
import subprocess
import sys

import pytest

import ferrule
from ferrule import tvm
from ferrule.tvm._names import ALIASES, MODULES


def python(folder, *arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, check=False
    )


def test_another_tvm_is_shadowed_only_on_request(tmp_path):
    (tmp_path / "tvm.py").write_text("OWN = True")
    (tmp_path / "before.py").write_text("import ferrule.tvm, tvm\nprint(tvm.OWN)\nferrule.tvm.install()")
    before = python(tmp_path, "before.py")
    assert (before.stdout, "has already been imported" in before.stderr) == ("True\n", True)

    (tmp_path / "beside.py").write_text("import topi")
    (tmp_path / "script.py").write_text(
        """
import sys, beside, tvm, ferrule
import tvm.relay.backend.interpreter as interpreter
from tvm.script import relax as R
from tvm.contrib import graph_runtime, graph_executor
from tvm.expr import *
assert tvm is ferrule.tvm and beside.topi is tvm.topi and graph_runtime is graph_executor
assert interpreter.TensorValue is tvm.nd.NDArray and R.nn.relu is tvm.relax.op.nn.relu and Add is tvm.tir.Add
print(__name__, sys.argv[1:])
sys.exit(3)"""
    )
    after = python(tmp_path, "-m", "ferrule.tvm", "script.py", "--flag")
    assert (after.stdout, after.stderr, after.returncode) == ("__main__ ['--flag']\n", "", 3)
    assert "no file 'absent.py'" in python(tmp_path, "-m", "ferrule.tvm", "absent.py").stderr


def test_a_file_of_tests_runs_itself(tmp_path):
    (tmp_path / "test_it.py").write_text(
        """
import tvm, tvm.testing
size = tvm.testing.parameter(1, 2)
name, length = tvm.testing.parameters(("a", 1), ("bc", 2))

def test_fixtures(target, dev, size, name, length):
    assert dev == tvm.device(target) and len(name) == length

@tvm.testing.parametrize_targets("llvm", "opencl")
def test_targets(target):
    assert target == "llvm"

if __name__ == "__main__":
    tvm.testing.main()"""
    )
    passed = 9 if tvm.cuda().exist else 5
    assert (
        f"{passed} passed, {10 - passed} skipped"
        in python(tmp_path, "-m", "ferrule.tvm", "test_it.py").stdout
    )


def test_every_listed_name_exists():
    for path in [*MODULES, *ALIASES]:
        module = importlib.import_module(f"ferrule.tvm.{path}".rstrip("."))
        assert all(getattr(module, name) is not None for name in dir(module))
    assert not [name for name in dir(ferrule.ops) if "." in name]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("import ferrule.tvm.micro", "tvm.micro is not offered.*\n.*ferrule.load"),
        ("from ferrule.tvm.autotvm import tuner", "tvm.autotvm.tuner is not offered.*\n.*ferrule.compile"),
        ("from ferrule.tvm.contrib import cudnn; cudnn.conv_forward", "not offered.*\n.*register_function"),
        ("from ferrule.tvm.relay.expr import Lett", "there is tvm.relay.expr.Let\n"),
        ("tvm.relay.nn.sparse_dense", "ferrule.te.register_operator"),
        ("tvm.te.extern", "ferrule.te.script"),
        ("tvm.create_schedule(x.op)[x].tensorize", "Stage.tensorize is not offered.*\n.*ferrule.te.call"),
        ("tvm.relay.testing.check_grad(x)", "for inference"),
        ("tvm.ir.Op.get('relax.call_tir')", "tvm.relax.call_tir is not offered"),
    ],
)
def test_what_is_not_offered_points_to_ferrule(statement, message):
    with pytest.raises(ferrule.UnsupportedError, match=message):
        exec(statement, {"tvm": tvm, "x": tvm.compute((2,), lambda i: i)})
    assert not hasattr(tvm, "micro")
