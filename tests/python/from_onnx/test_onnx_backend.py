"""ONNX's own backend tests, through `ferrule.onnx_backend`. The known failures have their reasons."""

import warnings

import numpy as np
import onnx.backend.test
import pytest
from onnx import helper

import ferrule
from ferrule import onnx_backend
from onnx_known_failures import known_difference, known_failure

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    SUITES = onnx.backend.test.BackendTest(onnx_backend, __name__).test_cases


def cases(suite):
    names = sorted(name for name in vars(SUITES[suite]) if name.endswith("_cpu"))
    return [pytest.param(SUITES[suite](name), id=name[5:-4], marks=known_failure(name)) for name in names]


@pytest.mark.parametrize("case", cases("OnnxBackendNodeModelTest"))
def test_node(case):
    case.debug()


@pytest.mark.parametrize(
    "name", [*filter(known_difference, sorted(vars(SUITES["OnnxBackendNodeModelTest"])))]
)
def test_a_known_difference_is_no_larger_than_is_stated(name, monkeypatch):
    def within_bound(got, want, rtol, atol, compare=np.testing.assert_allclose, **rest):
        compare(got, want, rtol, atol + known_difference(name), **rest)

    monkeypatch.setattr(np.testing, "assert_allclose", within_bound)
    SUITES["OnnxBackendNodeModelTest"](name).debug()


@pytest.mark.parametrize("case", cases("OnnxBackendSimpleModelTest"))
def test_simple_model(case):
    case.debug()


@pytest.mark.models
@pytest.mark.parametrize("case", cases("OnnxBackendRealModelTest"))
def test_whole_network(case, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_MODELS", str(tmp_path))
    case.debug()


def test_run_node():
    x = np.float32([[3, 1, 2]])
    outputs = onnx_backend.run_node(helper.make_node("TopK", ["x", "k"], ["best", "at"]), [x, np.int64([2])])
    assert (outputs["best"].tolist(), outputs[1].tolist()) == ([[3, 2]], [[0, 2]])


def test_devices():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("TPU")
    with pytest.raises(ferrule.InvalidValueError, match="TPU"):
        onnx_backend.prepare(onnx.ModelProto(), "TPU")
