"""Checks for tests of schedules."""

from ferrule.tvm._json import assert_structural_equal
from ferrule.tvm._module import IRModule
from ferrule.tvm._tir.function import PrimFunc
from ferrule.tvm._tir.schedule import Schedule


def verify_trace_roundtrip(sch: Schedule, mod: IRModule | PrimFunc, **_formats: object) -> Schedule:
    """The schedule's trace, applied to the function that it started from, must give the same result."""
    sch.trace.apply_to_schedule(again := Schedule(mod))
    assert_structural_equal(again.mod, sch.mod)
    return again
