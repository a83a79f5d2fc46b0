"""Watching passes."""

from ferrule.tvm import _namespaces
from ferrule.tvm._instruments import PassTimingInstrument, PrintAfterAll, PrintBeforeAll, pass_instrument
from ferrule.tvm._passes import PassInstrument

__all__ = ["PassInstrument", "PassTimingInstrument", "PrintAfterAll", "PrintBeforeAll", "pass_instrument"]

_namespaces.refuse_other_names(__name__)
