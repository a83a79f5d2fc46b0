"""ONNX's own backend tests, through `ferrule.onnx_backend`. The known failures have their reasons."""

import fnmatch
import warnings

import numpy as np
import onnx.backend.test
import pytest
from onnx import helper

import ferrule
from ferrule import onnx_backend

REFUSED = {
    "strings are not supported": "equal_string* regex_full_match_* string_* strnorm* tfidfvectorizer_*",
    "images are not decoded": "image_decoder_*",
    "training is not supported": "adagrad* adam* *momentum* gradient_of_*",
    "the domain ai.onnx.ml is not supported": "ai_onnx_ml_*",
    "the block formats of GGUF are not supported": "dequantizepacked_*",
}
DIFFERENT = {
    "it expects numpy's own random numbers": "bernoulli* training_dropout training_dropout_default* "
    "training_dropout_mask",
    "it counts what ceil_mode adds beyond the padding; PyTorch and ONNX Runtime do not": (
        "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    ),
    "it expects a rounding error of 2e-7 where the answer is 0": "dft_inverse dft_inverse_opset19",
    "the expanded form rounds 1 + 2e-8 to 1, in any runtime": "logsoftmax_small_*_expanded "
    "logsoftmax_small_*_ver18",
    "two float16 elements are two steps from the reference's": "attention_4d_causal_fp16_expanded",
    "far below zero, GELU is off by 4e-7 where the test allows 3.5e-7": "geglu geglu_expanded geglu_tanh* "
    "geglu_approximate_none*",
    "the runner cannot compare a sequence that holds a scalar": "loop16_seq_none",
}


def known_failure(name):
    for reasons, errors in ((REFUSED, ferrule.UnsupportedError), (DIFFERENT, (AssertionError, TypeError))):
        for reason, patterns in reasons.items():
            if any(fnmatch.fnmatchcase(name, f"test_{pattern}_cpu") for pattern in patterns.split()):
                # Chance, or another CPU's rounding, may let one of those that differ pass.
                return [pytest.mark.xfail(reason=reason, raises=errors, strict=reasons is REFUSED)]
    return []


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    SUITES = onnx.backend.test.BackendTest(onnx_backend, __name__).test_cases


def cases(suite):
    names = sorted(name for name in vars(SUITES[suite]) if name.endswith("_cpu"))
    return [pytest.param(SUITES[suite](name), id=name[5:-4], marks=known_failure(name)) for name in names]


@pytest.mark.parametrize("case", cases("OnnxBackendNodeModelTest"))
def test_node(case):
    case.debug()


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
