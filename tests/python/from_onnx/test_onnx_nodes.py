"""ONNX's own cases of single operators, on GPUs. test_onnx_backend.py has all of them for the CPU."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from devices import compile_for
from ferrule import _core
from onnx_known_failures import known_failure

# The inputs that decide a shape. The cases feed them, and here they become constants, so that CUDA code is
# compiled even where it cannot be called.
STRUCTURAL = {
    "Col2Im": [1, 2],
    "ConstantOfShape": [0],
    "CumProd": [1],
    "CumSum": [1],
    "DFT": [1, 2],
    "Dropout": [2],
    "Expand": [1],
    "If": [0],
    "OneHot": [1],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [1, 2, 3],
    "SequenceAt": [1],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "SplitToSequence": [1],
    "Squeeze": [1],
    "Tile": [1],
    "TopK": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
}


def applies(case):
    graph = case.model.graph
    ports = [*graph.input, *graph.output]
    return (
        all(node.op_type in SUPPORTED and not node.domain for node in graph.node)
        and all(port.type.HasField("tensor_type") for port in ports)
        and "expanded" not in case.name
        and not known_failure(f"{case.name}_cpu")
    )


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    SUPPORTED = set(_core.onnx_operators())
    CASES = {case.name: case for case in collect_testcases() if applies(case)}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def kind_of(case):
    """Its operators and dtypes."""
    graph = case.model.graph
    dtypes = (port.type.tensor_type.elem_type for port in (*graph.input, *graph.output))
    return pytest.mark.kind(frozenset(node.op_type for node in graph.node), frozenset(dtypes))


@pytest.mark.parametrize("name", [pytest.param(name, marks=kind_of(case)) for name, case in CASES.items()])
def test_node(gpu, name):
    case, model = CASES[name], onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs, expected = case.data_sets[0]
    feeds = {port.name: as_array(value) for port, value in zip(model.graph.input, inputs, strict=True)}
    for node in model.graph.node:
        positions = [1] if node.op_type.startswith("Reduce") else STRUCTURAL.get(node.op_type, [])
        for key in (node.input[i] for i in positions if i < len(node.input)):
            if key in feeds:
                model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(key), key))
    compiled = compile_for(model, gpu)
    for got, want in zip(compiled.run(feeds), map(as_array, expected), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want)
        else:
            # ONNX's own runner gives bfloat16 the same allowance.
            rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(
                got.astype(np.float64), want.astype(np.float64), rtol=rtol, atol=case.atol
            )
