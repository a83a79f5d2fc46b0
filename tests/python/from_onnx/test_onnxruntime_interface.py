"""`ferrule.onnxruntime` beside ONNX Runtime itself."""

import subprocess
import sys
import threading

import numpy as np
import onnx
import onnxruntime as theirs
import pytest
from onnx import numpy_helper, parser
from onnxruntime.capi import onnxruntime_pybind11_state as their_errors

import ferrule
from ferrule import onnxruntime as ours
from graphs import assert_close

X = np.float32([[1, -2, 3], [4, 5, -6]])
both = pytest.mark.parametrize("ort", [ours, theirs], ids=["ours", "theirs"])


def serialised(text):
    return parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> main {text}').SerializeToString()


@pytest.fixture
def path(tmp_path):
    model = onnx.load_from_string(
        serialised("""
        (float[batch, 3] x, float[3] w) => (float[batch, 3] y, int64[?] best, seq(float[3]) rows) {
            y = Mul(x, w)  best = ArgMax<axis = 1, keepdims = 0>(x)
            rows = SplitToSequence<keepdims = 0>(x) }""")
    )
    model.graph.initializer.append(numpy_helper.from_array(X[0], "w"))
    model.producer_name, model.domain, model.model_version, model.doc_string = "maker", "org", 7, "about"
    onnx.helper.set_model_props(model, {"labels": "a\nb"})
    onnx.save(model, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def described(session):
    ports = (*session.get_inputs(), *session.get_outputs()[::2], *session.get_overridable_initializers())
    fields = [name for name in dir(theirs.ModelMetadata) if name[0] != "_"]
    metadata = [getattr(session.get_modelmeta(), name) for name in fields]
    return [(port.name, port.type, port.shape) for port in ports], metadata, session.get_providers()


def test_a_session_says_and_gives_the_same(path):
    want = theirs.InferenceSession(path, providers=["CPUExecutionProvider"])
    for source in (path, str(path), path.read_bytes()):
        session = ours.InferenceSession(source, providers=[("CPUExecutionProvider", {"arena": "1"})])
        assert described(session) == described(want)
        for names, feeds in [
            (None, {"x": X}),
            ([], {"x": X.tolist()}),
            (["best", "y"], {"x": X[::-1], "w": X[1]}),
        ]:
            assert_close(session.run(names, feeds), want.run(names, feeds))


def test_options(path, tmp_path):
    options = ours.SessionOptions()
    options.intra_op_num_threads, options.optimized_model_filepath = 1, str(tmp_path / "next.onnx")
    options.graph_optimization_level = ours.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_free_dimension_override_by_name("batch", 2)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider is not available"):
        session = ours.InferenceSession(path, options, ["CoreMLExecutionProvider", "CPUExecutionProvider"])
    assert (session.model._executor.threads, session.get_inputs()[0].shape) == (1, [2, 3])
    assert_close(theirs.InferenceSession(tmp_path / "next.onnx").run(["y"], {"x": X}), [X * X[0]])


@both
def test_binding(ort, path):
    session, y = ort.InferenceSession(path), np.zeros_like(X)
    binding, value = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(X.copy())
    binding.bind_input("x", "cpu", 0, np.float32, value.shape(), value.data_ptr())
    binding.bind_output("best")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for x in (X, -X):
        value.update_inplace(x)
        session.run_with_iobinding(binding)
        assert_close([*binding.copy_outputs_to_cpu(), y], [x.argmax(1), x * X[0], x * X[0]])
    (result,) = session.run_with_ort_values(["best"], {"x": value})
    assert (result.data_type(), result.shape(), result.device_name()) == ("tensor(int64)", [2], "cpu")


@both
def test_errors(ort, path, tmp_path):
    errors = their_errors if ort is theirs else ours.capi.onnxruntime_pybind11_state
    session = ort.InferenceSession(path)
    for kind, call in [
        (errors.NoSuchFile, lambda: ort.InferenceSession(tmp_path / "none.onnx")),
        (errors.InvalidProtobuf, lambda: ort.InferenceSession(path.read_bytes()[:40])),
        (errors.InvalidArgument, lambda: session.run(["z"], {"x": X})),
        (errors.InvalidArgument, lambda: session.run(None, {"x": X, "z": X})),
        (errors.InvalidArgument, lambda: session.run(None, {"x": X.astype(np.float64)})),
        (errors.InvalidArgument, lambda: session.run(None, {"x": X.T})),
        (ValueError, lambda: session.run(None, {})),
        (TypeError, lambda: ort.InferenceSession(3)),
    ]:
        with pytest.raises(kind):
            call()


def test_terminating_an_endless_run():
    session = ours.InferenceSession(
        serialised("""(float x) => (y) {
        y = Loop("", "", x) <body = step (int64 i, bool c, float v) => (bool d, float u) {
            d = Identity(c)  u = Sin(v) }> }""")
    )
    options = ours.RunOptions()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    with pytest.raises(ours.Fail, match="terminate"):
        session.run(None, {"x": np.array(1, np.float32)}, options)


def test_running_in_the_background(path):
    results, done = [], threading.Event()
    session = ours.InferenceSession(path)
    session.run_async(["y"], {"x": X}, lambda *given: (results.extend(given), done.set()), "mine")
    assert done.wait(60)
    assert_close(results[0], [X * X[0]])
    assert results[1:] == ["mine", ""]


def test_a_program_runs_unchanged(path, tmp_path):
    (tmp_path / "script.py").write_text("""
import importlib.util, sys
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidGraph, NotImplemented
assert importlib.util.find_spec("onnxruntime") and Fail is ort.capi._pybind_state.Fail
session = ort.InferenceSession(sys.argv[1], providers=ort.get_available_providers())
print(session.model, session.run(["best"], {"x": [[1, 3, 2]]}))""")
    shown = subprocess.check_output(
        [sys.executable, "-m", "ferrule.onnxruntime", tmp_path / "script.py", path], text=True
    )
    assert shown.startswith("<ferrule.Model")
    assert shown.endswith("[array([1])]\n")
    with pytest.raises(ferrule.InvalidValueError, match="already been imported"):
        ours.install()
