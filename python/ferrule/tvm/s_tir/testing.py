"""Checks for tests of schedules."""

from ferrule.tvm import _namespaces
from ferrule.tvm._json import assert_structural_equal as assert_structural_equal_ignore_global_symbol
from ferrule.tvm._tir.testing import verify_trace_roundtrip

__all__ = ["assert_structural_equal_ignore_global_symbol", "verify_trace_roundtrip"]

_namespaces.refuse_other_names(__name__)
