"""State that stays inside a session between runs."""

import ctypes
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
from devices import compile_for
from ferrule import ir, ops
from programs import parse

GROWING = """<ir_version: 10, opset_import: ["": 21]>
step (float[batch, new] x, float[batch, seen] past_sums)
  => (float[batch, 1] total, float[batch, all] present_sums) {
  present_sums = Concat<axis = 1>(past_sums, x)
  axes = Constant<value_ints = [1]>()
  total = ReduceSum(present_sums, axes)
}"""


@pytest.fixture
def growing():
    return onnx.parser.parse_model(GROWING)


def test_past_and_present_start_empty_and_grow(growing, backend):
    model = compile_for(growing, backend)
    session, other = model.session(), model.session()
    assert (session.optional_inputs, [port.name for port in session.outputs]) == (("past_sums",), ["total"])
    assert session([[1, 2], [3, 4]]).tolist() == [[3], [7]]
    assert other([[100]]).tolist() == [[100]]
    with pytest.raises(ferrule.InvalidValueError, match="batch"):
        session([[1]])
    assert session.run({"x": [[10], [20]]})[0].tolist() == [[13], [27]]
    assert session([[1]], [[5]]).tolist() == [[6]]


@pytest.mark.parametrize("executor", ["graph", "vm", "debug"])
def test_state_shares_no_memory_with_the_caller(executor):
    table, at = ir.Var("table", ir.TensorType((4,), "float32")), ir.Var("at", ir.TensorType((1, 1), "int64"))
    counted = ops.scatter_nd(table, at, ir.Constant(np.float32([1])), combine="add")
    model = ferrule.compile(ir.Function([at, table], ir.Tuple([counted, counted])), executor=executor)
    session, first = model.session({"table": model.outputs[1].name}), np.zeros(4, np.float32)
    with pytest.raises(ferrule.InvalidValueError, match='first run needs a value for "table"'):
        session([[0]])
    results = [session([[0]], first), session([[2]]), session([[2]])]
    assert [x.tolist() for x in (first, *results)] == [[0, 0, 0, 0], [1, 0, 0, 0], [1, 0, 1, 0], [1, 0, 2, 0]]


def test_what_is_refused(growing):
    model = ferrule.compile(growing)
    for state, message in [
        ({}, "keep nothing"),
        ({"y": "total"}, "no input 'y'"),
        ({"x": "y"}, "no output 'y'"),
    ]:
        with pytest.raises(ferrule.InvalidValueError, match=message):
            model.session(state)
    with pytest.raises(ferrule.InvalidValueError, match="a session cannot be saved"):
        pickle.dumps(model.session())


def test_metadata_is_saved(growing, tmp_path):
    onnx.helper.set_model_props(growing, {"labels": "a\nü", "version": "1"})
    ferrule.compile(growing, metadata={"version": "2"}).save(tmp_path / "model.frl")
    assert ferrule.load(tmp_path / "model.frl").metadata == {"labels": "a\nü", "version": "2"}
    assert ferrule.compile(growing).metadata["version"] == "1"


def test_a_generic_entry_point_keeps_its_metadata():
    model = ferrule.compile(parse("fn @main(%x) { return neg(%x) }"), metadata={"version": "2"})
    assert model.metadata == {"version": "2"}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_void_p),
    )


def test_from_c(growing, tmp_path):
    ferrule.compile(growing).save(tmp_path / "model.frl")
    paths = (line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    runtime = ctypes.CDLL(next(path for path in paths if "libferrule_runtime" in path))
    model, session, f32 = ctypes.c_void_p(), ctypes.c_void_p(), 12
    assert runtime.ferrule_load(bytes(tmp_path / "model.frl"), 1, 0, ctypes.byref(model)) == 0
    assert runtime.ferrule_session(model, (ctypes.c_int32 * 2)(-1, 7), ctypes.byref(session)) != 0
    assert runtime.ferrule_session(model, None, ctypes.byref(session)) == 0
    runtime.ferrule_model_free(model)

    x, total, shape = np.float32([[5]]), np.float32([[0]]), np.array([1, 1])
    inputs = (Tensor * 2)(Tensor(x.ctypes.data, f32, 2, shape.ctypes.data))
    output = ctypes.byref(Tensor(total.ctypes.data, f32, 2, shape.ctypes.data))
    for want in (5, 10, 15):
        assert runtime.ferrule_run_into(session, inputs, ctypes.c_size_t(2), output, ctypes.c_size_t(1)) == 0
        assert total.item() == want
    runtime.ferrule_model_free(session)
