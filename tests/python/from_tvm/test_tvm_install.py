"""How `import tvm` comes to give Ferrule, and what happens to names that it does not offer."""

import ast
import graphlib
import importlib
import pickle
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

import ferrule
from ferrule import tvm

PACKAGE = Path(tvm.__file__).parent
FILES = {
    ".".join(("ferrule.tvm", *file.relative_to(PACKAGE).with_suffix("").parts)).removesuffix(
        ".__init__"
    ): file
    for file in PACKAGE.rglob("*.py")
}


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
import tvm_ffi
assert tvm_ffi.Array is tvm.ir.Array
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

class TestInside:
    one = tvm.testing.parameter(1)
    two, three = tvm.testing.parameters((2, 3))

    @tvm.testing.requires_package("numpy")
    def test_parameters(self, one, two, three):
        assert one + two == three

@tvm.testing.parametrize_targets("llvm", "opencl")
def test_targets(target):
    assert target == "llvm"

if __name__ == "__main__":
    tvm.testing.main()"""
    )
    passed = 10 if tvm.cuda().exist else 6
    assert (
        f"{passed} passed, {11 - passed} skipped"
        in python(tmp_path, "-m", "ferrule.tvm", "test_it.py").stdout
    )


def test_every_listed_name_exists():
    for path in (name for name in FILES if "._" not in name.removesuffix("._ffi")):
        module = importlib.import_module(path)
        values = {name: getattr(module, name) for name in dir(module) if name != "install"}
        children = {name for name, value in values.items() if isinstance(value, ModuleType)}
        assert {name for name in values.keys() - children if name[0] != "_"} == set(module.__all__)
        assert all(importlib.import_module(f"{path}.{name}") is values[name] for name in children)
    assert not [name for name in dir(ferrule.ops) if "." in name]


@pytest.mark.parametrize(
    ("whole", "part"),
    [
        ("relay", "relay.op"),
        ("relay", "relay.ty"),
        ("relay", "relay.expr"),
        ("relay", "relay.adt"),
        ("relay.ir_pass", "relay.analysis"),
        ("relay.backend.vm", "runtime.container"),
        ("script.relax", "relax.op"),
    ],
)
def test_a_module_has_all_the_names_of_one_that_it_takes_in(whole, part):
    whole, part = (importlib.import_module(f"ferrule.tvm.{path}") for path in (whole, part))
    assert set(part.__all__) <= set(whole.__all__)


def test_imports_stand_at_the_top_and_run_one_way():
    def imported_by(file):
        tree = ast.parse(file.read_text())
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ferrule.tvm"):
                assert node in tree.body, f"{file}, line {node.lineno}"
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (name if name in FILES else node.module for name in names)

    graph = {name: set(imported_by(file)) for name, file in FILES.items() if name != "ferrule.tvm"}
    graphlib.TopologicalSorter(graph).prepare()


def test_importing_the_package_loads_none_of_tvm(tmp_path):
    code = "import sys, ferrule.tvm as t; t.install(); import tvm; print('ferrule.tvm._base' in sys.modules)"
    assert python(tmp_path, "-c", code).stdout == "False\n"


def test_a_pickle_opens_in_a_process_that_has_imported_nothing(tmp_path):
    x = tvm.relax.Var("x", tvm.relax.TensorType((2, 3), "float32"))
    (tmp_path / "call").write_bytes(pickle.dumps(tvm.relax.op.sum(x, axis=0)))
    code = "import pickle; call = pickle.load(open('call', 'rb')); print(call.op.name, call.ty.shape.values)"
    assert python(tmp_path, "-c", code).stdout == "relax.sum [3]\n"


@pytest.mark.parametrize("plugin", ["tvm.testing", "tvm.testing.plugin"])
def test_a_plugin_that_pytest_loads_is_still_one_module(tmp_path, plugin):
    (tmp_path / "test_it.py").write_text(
        f"""
import sys, {plugin}
def test_it(target):
    assert sys.modules["{plugin}"] is sys.modules["ferrule.{plugin}"] is {plugin}"""
    )
    assert python(tmp_path, "-m", "ferrule.tvm", "-m", "pytest", "-p", plugin).returncode == 0


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("import ferrule.tvm.micro", "tvm.micro is not offered.*\n.*ferrule.load"),
        ("tvm.autotvm.tophub", "tophub is not offered.*\n.*ferrule tune"),
        ("from ferrule.tvm.contrib import cudnn; cudnn.conv_forward", "not offered.*\n.*register_function"),
        ("from ferrule.tvm.relay.expr import Lett", "there is tvm.relay.expr.Let\n"),
        ("tvm.relay.nn.sparse_dense", "ferrule.te.register_operator"),
        ("tvm.tir.call_extern", "ferrule.te.call_function"),
        ("tvm.create_schedule(x.op)[x].tensorize", "Stage.tensorize is not offered.*\n.*ferrule.te.call"),
        ("tvm.relay.testing.check_grad(x)", "for inference"),
        ("tvm.ir.Op.get('relax.call_tir')", "tvm.relax.call_tir is not offered"),
    ],
)
def test_what_is_not_offered_points_to_ferrule(statement, message):
    with pytest.raises(ferrule.UnsupportedError, match=message):
        exec(statement, {"tvm": tvm, "x": tvm.compute((2,), lambda i: i)})
    assert not hasattr(tvm, "micro")
