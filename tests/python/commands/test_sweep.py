"""The benchmark's list of operators keeps up with the importer's."""

import onnx_cases
from ferrule import _core


def test_every_onnx_operator_is_timed_or_has_a_reason_not_to_be():
    excused = {op for names in onnx_cases.NOT_TIMED.values() for op in names.split()}
    classical = {op for op in _core.onnx_operators() if op.startswith(("ai.onnx.ml.", "TfIdf"))}
    assert {case.op for case in onnx_cases.CASES} ^ excused == set(_core.onnx_operators()) - classical
